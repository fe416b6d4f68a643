"""Give a command the configured Prefect API, or else a server that lasts as long as the command."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

lazy from prefect.events.worker import EventsWorker
lazy from prefect.logging.handlers import APILogWorker
lazy from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from towpath.flows.runtime.temporary_server import temporary_server
lazy from towpath.blocks.api_errors import prefect_errors


@contextmanager
def prefect_api(*, with_ui: bool = False) -> Iterator[str]:
    """Call this before anything imports Prefect, which reads its logging settings once."""
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    import prefect.main  # noqa: F401  # This sets up logging. Done later, it would remove our handler.

    with ExitStack() as stack:
        if not (url := get_current_settings().api.url):
            url = stack.enter_context(temporary_server(with_ui))
            stack.enter_context(temporary_settings({PREFECT_API_URL: url}))
            stack.callback(drain)
        _show_run_messages(stack)
        with prefect_errors("The command"):
            yield url


def _show_run_messages(stack: ExitStack) -> None:
    terminal = logging.StreamHandler(sys.stderr)
    terminal.addFilter(lambda record: hasattr(record, "for_terminal"))
    for name in ("prefect.flow_runs", "prefect.task_runs"):
        logging.getLogger(name).addHandler(terminal)
        stack.callback(logging.getLogger(name).removeHandler, terminal)


def drain() -> None:
    """Send the logs and events that Prefect has queued, since it complains at exit if the server has gone."""
    APILogWorker.drain_all(timeout=10)
    EventsWorker.drain_all(timeout=10)


def source_of_blocks() -> AbstractContextManager[object]:
    """Reach the Prefect API for a command that only reads blocks, unless they come from a file."""
    return nullcontext() if os.environ.get("TOWPATH_BLOCKS") else prefect_api()
