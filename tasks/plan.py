from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from prefect import task
from rich import filesize

from towpath.errors import TowpathError, counted
from towpath.sources.files.bundles import Plan
from towpath.sources.whole import QueryPlan
from towpath.tasks.common import STEP, tell
from towpath.tasks.files_job import FilesJob
from towpath.tasks.job import Job
from towpath.tasks.query_job import QueryJob
from towpath.tasks.route_job import RouteJob
from towpath.tasks.sheet_job import SheetJob


@task(**STEP, task_run_name="plan {job}")
def plan(job: FilesJob, scratch: Path, catching_up: bool) -> Plan:
    """Compare the store's listing with the table's record."""
    return _told(job, job.planner.plan(scratch, tell, catching_up=catching_up))


@task(**STEP, name="plan", task_run_name="plan {job}")
def plan_uploads(job: RouteJob, scratch: Path) -> Plan:
    """Compare the uploads with the table's record."""
    return _told(job, job.planner.plan(scratch, needs_table=not job.route.columns))


def _told(job: Job, planned: Plan) -> Plan:
    if not planned.outcome:
        size = filesize.decimal(sum(each.size for each in planned.objects))
        tell(f"{job}: loading {counted(len(planned.objects), 'file')}, {size}")
    return planned


@task(**STEP, name="plan", task_run_name="plan {job}")
def plan_query(job: QueryJob | SheetJob) -> QueryPlan:
    """Read the table's record: whether this run is done already, and where the cursor stands."""
    return job.planner.plan()


@task(**STEP, name="plan", task_run_name="plan")
def plan_queries(jobs: Sequence[QueryJob]) -> dict[QueryJob, QueryPlan]:
    """Read each table's record, until one cannot be read. That fault is met again, and reported, in its own turn."""
    plans = {}
    with suppress(TowpathError):
        for job in jobs:
            plans[job] = job.planner.plan()
    return plans
