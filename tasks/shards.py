import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from prefect import task

from towpath.config.deployments import SHARD_FLOW
from towpath.errors import DataError, StalePlanError, TowpathError
from towpath.planning.bundles import Plan
from towpath.publishing.publication import Load
from towpath.publishing.shards import Sharing
from towpath.tasks.common import STEP, tell
from towpath.tasks.files_job import FilesJob

STALE = "The plan is out of date."
TRIES = 3


@task(**STEP, task_run_name="shard {number}")
def shard(job: FilesJob, share: str, number: int) -> None:
    """Have a child run stage a share of the files. One that is lost is started again."""
    from prefect.deployments import run_deployment  # which takes a while to import

    parameters = {"pipeline": job.pipeline.model_dump(mode="json"), "date": str(job.origin.date), "share": share}
    for _ in range(TRIES):
        child: Any = run_deployment(f"{SHARD_FLOW}/{job.pipeline.name}-shard", parameters=parameters, poll_interval=1)
        if child.state.is_completed():
            return
        if not child.state.is_crashed():
            # Only our own messages are known to quote no cell.
            said = re.search(r"\b(?:Data|Config|Check|Transient)Error: (.*)", child.state.message or "", re.DOTALL)
            cause = said[1] if said else f"It ended as {child.state.name}; see the run {child.id}."
            raise (StalePlanError if STALE in cause else DataError)(f"Shard {number} of {job}: {cause}")
        tell(f"Shard {number} of {job} was lost.")
    raise DataError(f"Shard {number} of {job} was lost {TRIES} times, as happens when it runs out of memory.")


@contextmanager
def staged_by_shards(job: FilesJob, planned: Plan) -> Iterator[Sharing]:
    assert isinstance(job.load, Load)
    sharing = Sharing(job.load, planned.objects, job.pipeline.shards)
    try:
        sharing.hand_out()
        children = [shard.submit(job, share, number) for number, share in enumerate(sharing.shares, 1)]
        for child in children:
            child.wait()
        for child in children:
            child.result()
        yield sharing
    finally:
        with suppress(TowpathError):  # a later run sweeps up
            sharing.clear()
