from prefect import task

from towpath.formats.parser import Parser
from towpath.sources.files.bundles import Bundle
from towpath.sources.whole import QueryPlan
from towpath.tasks.common import STEP
from towpath.tasks.handover import Handover, Parts
from towpath.tasks.sheet_job import SheetJob


# Never retried: its first parts may be loaded already. A run that must try again starts from its plan.
@task(**STEP, task_run_name="parse {bundle}")
def parse(parser: Parser, bundle: Bundle, handover: Handover) -> None:
    """Unpack, decode and type the bundle's rows."""
    handover.send(parser.parts(bundle.files))


def parsed(parser: Parser, bundle: Bundle) -> Parts:
    return Parts(bundle, lambda handover: parse.submit(parser, bundle, handover))


@task(**STEP, name="parse", task_run_name="parse {job.tab}")
def parse_tab(job: SheetJob, planned: QueryPlan, handover: Handover) -> None:
    """Read and type the tab's rows."""
    handover.send(job.parts(job.reading(planned.record)))


def parsed_tab(job: SheetJob, planned: QueryPlan) -> Parts:
    return Parts(job.tab, lambda handover: parse_tab.submit(job, planned, handover))
