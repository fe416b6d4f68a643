import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import httpx
from prefect import task
from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.states import Cancelling
lazy from prefect.deployments import run_deployment

from towpath.config.deployments import SHARD_FLOW
from towpath.core import Plan
from towpath.errors import DataError, StalePlanError, TowpathError
from towpath.sources.base import Source
from towpath.sources.files.shards import StagedSource
from towpath.sources.files.source import FileSource
from towpath.tasks.common import STEP, tell
from towpath.util import stopping
from towpath.writing.shards import Sharing, sweep

# The states in which a child run ends with one of our own messages, which are known to quote no cell.
OUTDATED, REFUSED = "Outdated", "Refused"
TRIES = 3


@task(**STEP, task_run_name="shard {number}")
def shard(source: FileSource, share: str, number: int) -> None:
    """Have a child run stage a share of the files. One that is lost is started again."""
    pipeline = source.pipeline.model_dump(mode="json", exclude_defaults=True)  # which an older deployment takes too
    parameters = {"pipeline": pipeline, "date": str(source.run.date), "share": share}
    for _ in range(TRIES):
        started: Any = run_deployment(f"{SHARD_FLOW}/{source.pipeline.name}-shard", parameters=parameters, timeout=0)
        child = _wait_for(started)
        if child.state.is_completed():
            return
        if not child.state.is_crashed():
            name = child.state.name
            cause = (
                child.state.message if name in (OUTDATED, REFUSED) else f"It ended as {name}; see the run {child.id}."
            )
            raise (StalePlanError if name == OUTDATED else DataError)(f"Shard {number} of {source}: {cause}")
        tell(f"Shard {number} of {source} was lost.")
    raise DataError(f"Shard {number} of {source} was lost {TRIES} times, as happens when it runs out of memory.")


def _wait_for(child: Any) -> Any:
    """Return the child run once it has ended. It is cancelled if this run is stopped."""
    with get_client(sync_client=True) as client:
        cancelling: Any = Cancelling(message="The run that started this one was stopped.")
        with stopping.cancellable(lambda: client.set_flow_run_state(child.id, cancelling)):
            while not child.state.is_final():
                stopping.sleep(1)
                child = client.read_flow_run(child.id)
    return child


def sweep_shards(source: FileSource) -> None:
    """Drop the staging tables of parents that were killed. Whatever cannot be dropped now is left to a later run."""

    def has_ended(run_id: uuid.UUID) -> bool | None:
        if str(run_id) == source.run.run_id:  # an earlier attempt's
            return True
        with get_client(sync_client=True) as client:
            found = client.read_flow_runs(flow_run_filter=FlowRunFilter(id=FlowRunFilterId(any_=[run_id])))
        return found[0].state.is_final() if found and found[0].state else None

    if source.pipeline.shards > 1:
        with suppress(TowpathError, httpx.HTTPError):
            sweep(source.table, has_ended)


@contextmanager
def staged_by_shards(source: FileSource, planned: Plan) -> Iterator[tuple[Source, Plan]]:
    """Give the source and the plan that load what the children have staged."""
    sharing = Sharing(source.table, source.objects, source.pipeline.shards)
    try:
        sharing.hand_out()
        children = [shard.submit(source, share, number) for number, share in enumerate(sharing.shares, 1)]
        for child in children:
            child.wait()
        for child in children:
            child.result()
        yield (
            StagedSource(source.pipeline, source.run, source.adapters),
            Plan(planned.state, [sharing], notes=planned.notes),
        )
    finally:
        with stopping.cleaning_up(), suppress(TowpathError):  # a later run sweeps up
            sharing.clear()
