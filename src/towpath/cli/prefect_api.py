"""The Prefect API for a command: the configured one, or else a server that lasts as long as the command."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from towpath.flows.runtime.temporary_server import temporary_server


@contextmanager
def prefect_api(*, with_ui: bool = False) -> Iterator[str]:
    """Call this before anything imports Prefect, which reads its logging settings once."""
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    import prefect.main  # noqa: F401  # sets up logging, which would later remove our handler
    from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

    from towpath.blocks.api_errors import prefect_errors

    with ExitStack() as stack:
        if not (url := get_current_settings().api.url):
            url = stack.enter_context(temporary_server(with_ui))
            stack.enter_context(temporary_settings({PREFECT_API_URL: url}))
            stack.callback(drain)
        _show_run_messages(stack)
        with prefect_errors("The command"):
            yield url


@contextmanager
def prefect_client() -> Iterator[Any]:
    with prefect_api():
        from prefect.client.orchestration import get_client

        with get_client(sync_client=True) as client:
            yield client


def _show_run_messages(stack: ExitStack) -> None:
    terminal = logging.StreamHandler(sys.stderr)
    terminal.addFilter(lambda record: hasattr(record, "for_terminal"))
    for name in ("prefect.flow_runs", "prefect.task_runs"):
        logging.getLogger(name).addHandler(terminal)
        stack.callback(logging.getLogger(name).removeHandler, terminal)


def drain() -> None:
    """Prefect sends logs and events in the background, and complains at exit if the server has gone."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    APILogWorker.drain_all(timeout=10)
    EventsWorker.drain_all(timeout=10)


@contextmanager
def source_of_blocks() -> Iterator[None]:
    """For commands that need a server only to read blocks from it."""
    with ExitStack() as stack:
        if not os.environ.get("TOWPATH_BLOCKS"):
            stack.enter_context(prefect_api())
        yield
