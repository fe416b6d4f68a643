from pathlib import Path

from prefect import task

from towpath.errors import counted
from towpath.planning import Plan
from towpath.tasks.common import STEP, tell
from towpath.tasks.job import FilesJob


@task(**STEP, task_run_name="plan {job.load.target.name}")
def plan(job: FilesJob, scratch: Path, catching_up: bool) -> Plan:
    """Compare the store's listing with the table's record."""
    planned = job.planner.plan(scratch, catching_up=catching_up)
    if not planned.outcome:
        megabytes = sum(each.size for each in planned.objects) / 1e6
        tell(f"{job.load.target.name}: loading {counted(len(planned.objects), 'file')}, {megabytes:,.1f} MB")
    return planned
