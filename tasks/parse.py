from collections.abc import Generator

from prefect import task

from towpath.parsing.parser import Parser
from towpath.parts import Part
from towpath.planning import Bundle
from towpath.tasks.common import STEP
from towpath.tasks.handover import Handover, handed_over


# Never retried: its first parts may be loaded already. A run that must try again starts from its plan.
@task(**STEP, task_run_name="parse {bundle}")
def parse(parser: Parser, bundle: Bundle, handover: Handover) -> None:
    """Unpack, decode and type the bundle's rows."""
    handover.send(parser.parts(bundle.files))


def parsed(parser: Parser, bundle: Bundle) -> Generator[Part, None, None]:
    return handed_over(lambda handover: parse.submit(parser, bundle, handover))
