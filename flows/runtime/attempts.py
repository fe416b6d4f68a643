"""Which run a load belongs to, so that a retry knows what an earlier attempt has appended.

Prefect keeps a flow run's id when it retries that run, but makes a new subflow run each time that it retries a parent.
So a call of `towpath.run` inside a flow or task takes its id from the outermost run and from its own arguments.
"""

import datetime as dt
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import FlowRun, TaskRun
from prefect.context import FlowRunContext, TaskRunContext

from towpath.core.identity import digest


class Attempt(NamedTuple):
    run_id: str  # is the same in every attempt
    number: int  # rises with each
    due: dt.datetime | None


_of_call: ContextVar[Attempt | None] = ContextVar("of_call", default=None)
# The calls so far, by their arguments. Each call maps the ids of the runs around it to their run counts.
_calls: defaultdict[str, list[dict[uuid.UUID, int]]] = defaultdict(list)
_lock = threading.Lock()


def attempt_of(flow_run: FlowRun) -> Attempt:
    return _of_call.get() or Attempt(str(flow_run.id), flow_run.run_count, flow_run.expected_start_time)


@contextmanager
def tied_to_caller(*arguments: object) -> Iterator[None]:
    """Equal calls are separate runs, except that one takes the place of a call that failed or is being retried."""
    if not (callers := _callers()):
        yield
        return
    task = TaskRunContext.get()
    key = digest([str(callers[-1].id), task and task.task.name, *map(str, arguments)])
    call = {each.id: each.run_count for each in callers}
    with _lock:
        calls = _calls[key]
        is_free = [not other or any(call.get(id, 0) > count for id, count in other.items()) for other in calls]
        place = [*is_free, True].index(True)
        calls[place : place + 1] = [call]
    run_id = uuid.uuid5(uuid.NAMESPACE_URL, f"{key}/{place}")
    token = _of_call.set(Attempt(str(run_id), time.time_ns() // 1_000_000, callers[-1].expected_start_time))
    try:
        yield
    except BaseException:
        call.clear()
        raise
    finally:
        _of_call.reset(token)


def _callers() -> list[FlowRun | TaskRun]:
    """Return the runs around this call, innermost first. They end at a deployment's run, which has its own process."""
    task, flow = TaskRunContext.get(), FlowRunContext.get()
    callers: list[FlowRun | TaskRun] = [task.task_run] if task else []
    run = flow.flow_run if flow else None
    while run:
        callers.append(run)
        if run.deployment_id or not run.parent_task_run_id:
            break
        with get_client(sync_client=True) as client:
            parent = client.read_task_run(run.parent_task_run_id).flow_run_id
            run = client.read_flow_run(parent) if parent else None
    return callers
