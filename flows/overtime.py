"""Ending a run at its `timeout`, even if a step cannot be interrupted."""

import contextvars
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from prefect.context import FlowRunContext
from prefect.flow_engine import FlowRunTimeoutError
from prefect.states import Failed
from prefect.task_runners import ThreadPoolTaskRunner
from prefect.utilities.timeout import timeout

from towpath.abandoning import do_last_duties
from towpath.config.spans import span
from towpath.flows.hooks import tell_of_failure

GRACE_SECONDS = 20  # for the steps to roll back and tidy up
_LAST_SECONDS = 120  # for telling Prefect and Slack


@contextmanager
def within(limit: str) -> Iterator[None]:
    """Prefect interrupts only the flow's own thread, and then waits for a task that may be in an endless query."""
    context, seconds = FlowRunContext.get(), span(limit).total_seconds()
    assert context and isinstance(context.task_runner, ThreadPoolTaskRunner)
    backstop = threading.Timer(seconds + GRACE_SECONDS, contextvars.copy_context().run, [_abandon, context, limit])
    deadline = time.monotonic() + seconds
    backstop.start()
    try:
        with timeout(seconds, FlowRunTimeoutError):
            yield
    except Exception as error:
        if time.monotonic() < deadline:
            raise
        context.task_runner.cancel_all()
        raise FlowRunTimeoutError(limit) from error  # DuckDB puts an error of its own in the interruption's place
    finally:
        backstop.cancel()


def _abandon(context: Any, limit: str) -> None:
    """Leaves the destination as a kill would."""
    threading.Timer(_LAST_SECONDS, os._exit, [1]).start()
    try:
        state: Any = Failed(name="TimedOut", message=f"The run went past its `timeout` of {limit}, and was ended.")
        print(state.message, file=sys.stderr, flush=True)
        with suppress(Exception):
            context.client.set_flow_run_state(context.flow_run.id, state)
        tell_of_failure(context.flow, context.flow_run, state)
    finally:
        do_last_duties()
        os._exit(1)
