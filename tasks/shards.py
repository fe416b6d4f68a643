import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import httpx
from prefect import task
from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.states import Cancelling

from towpath.config.deployments import SHARD_FLOW
from towpath.errors import DataError, StalePlanError, TowpathError
from towpath.sources.files.bundles import Plan
from towpath.tasks.common import STEP, tell
from towpath.tasks.files_job import FilesJob
from towpath.util import stopping
from towpath.writing.shards import Sharing, sweep
from towpath.writing.table_writer import Load

STALE = "The plan is out of date."
TRIES = 3


@task(**STEP, task_run_name="shard {number}")
def shard(job: FilesJob, share: str, number: int) -> None:
    """Have a child run stage a share of the files. One that is lost is started again."""
    from prefect.deployments import run_deployment  # which takes a while to import

    pipeline = job.pipeline.model_dump(mode="json", exclude_defaults=True)  # which an older deployment takes too
    parameters = {"pipeline": pipeline, "date": str(job.origin.date), "share": share}
    for _ in range(TRIES):
        started: Any = run_deployment(f"{SHARD_FLOW}/{job.pipeline.name}-shard", parameters=parameters, timeout=0)
        child = _wait_for(started)
        if child.state.is_completed():
            return
        if not child.state.is_crashed():
            # Only our own messages are known to quote no cell.
            said = re.search(r"\b(?:Data|Config|Check|Transient)Error: (.*)", child.state.message or "", re.DOTALL)
            cause = said[1] if said else f"It ended as {child.state.name}; see the run {child.id}."
            raise (StalePlanError if STALE in cause else DataError)(f"Shard {number} of {job}: {cause}")
        tell(f"Shard {number} of {job} was lost.")
    raise DataError(f"Shard {number} of {job} was lost {TRIES} times, as happens when it runs out of memory.")


def _wait_for(child: Any) -> Any:
    """Return the child run once it has ended. It is cancelled if this run is stopped."""
    with get_client(sync_client=True) as client:
        cancelling: Any = Cancelling(message="The run that started this one was stopped.")
        with stopping.cancellable(lambda: client.set_flow_run_state(child.id, cancelling)):
            while not child.state.is_final():
                stopping.sleep(1)
                child = client.read_flow_run(child.id)
    return child


def sweep_shards(job: FilesJob) -> None:
    """Drop the staging tables of parents that were killed. Whatever cannot be dropped now is left to a later run."""

    def has_ended(run_id: uuid.UUID) -> bool | None:
        if str(run_id) == job.origin.run_id:  # an earlier attempt's
            return True
        with get_client(sync_client=True) as client:
            found = client.read_flow_runs(flow_run_filter=FlowRunFilter(id=FlowRunFilterId(any_=[run_id])))
        return found[0].state.is_final() if found and found[0].state else None

    if job.pipeline.shards > 1 and isinstance(job.load, Load):
        with suppress(TowpathError, httpx.HTTPError):
            sweep(job.load, has_ended)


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
        with stopping.cleaning_up(), suppress(TowpathError):  # a later run sweeps up
            sharing.clear()
