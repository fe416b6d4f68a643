"""The Prefect API for a command: the configured one, or else a server that lasts as long as the command."""

import logging
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryFile
from typing import Any

from towpath.errors import DataError
from towpath.util.exit_hooks import on_forced_exit

_START_SECONDS = 120
_TEMPORARY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_UI_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_SCHEDULER_ENABLED": "false",
}


@contextmanager
def prefect_api(*, with_ui: bool = False) -> Iterator[str]:
    """Call this before anything imports Prefect, which reads its logging settings once."""
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    import prefect.main  # noqa: F401  # sets up logging, which would later remove our handler
    from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

    from towpath.blocks.api_errors import prefect_errors

    with ExitStack() as stack:
        if not (url := get_current_settings().api.url):
            url = stack.enter_context(_temporary_server(with_ui))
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
def _temporary_server(with_ui: bool) -> Iterator[str]:
    """It keeps its database in PREFECT_HOME, so blocks and runs are there next time."""
    from filelock import FileLock
    from prefect.settings import get_current_settings

    print("No Prefect API is configured, so a temporary one is starting.", file=sys.stderr)
    home = get_current_settings().home
    home.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        log = stack.enter_context(TemporaryFile("w+"))
        with FileLock(home / "towpath-start.lock"):  # two servers must not migrate one database at once
            with socket.create_server(("127.0.0.1", 0)) as probe:
                port = probe.getsockname()[1]
            command = [sys.executable, "-m", "uvicorn", "--factory", "prefect.server.api.server:create_app"]
            ui = {
                "PREFECT_SERVER_SERVICES_SCHEDULER_ENABLED": "true",  # or a schedule would show Active and never fire
                "PREFECT_SERVER_UI_ENABLED": "true",
                "PREFECT_SERVER_UI_API_URL": f"http://127.0.0.1:{port}/api",
                "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
            }
            server = subprocess.Popen(
                [*command, "--host", "127.0.0.1", "--port", str(port), "--timeout-graceful-shutdown", "1"],
                env={**os.environ, **_TEMPORARY, "PREFECT_HOME": str(home), **(ui if with_ui else {})},
                stdout=log,
                stderr=log,
                # Ctrl-C reaches the whole process group, and a stopped run still has to report to this server.
                preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT]),
            )
            stack.callback(stop, server)
            stack.enter_context(on_forced_exit(lambda: stop(server)))
            deadline = time.monotonic() + _START_SECONDS
            while not _listening(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise DataError("The temporary Prefect server did not start.", "".join(log.readlines()[-3:]))
                time.sleep(0.1)
        yield f"http://127.0.0.1:{port}/api"


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def stop(server: subprocess.Popen[bytes]) -> None:
    server.terminate()
    try:
        server.wait(3)
    except subprocess.TimeoutExpired:
        server.kill()
        server.wait()


@contextmanager
def source_of_blocks() -> Iterator[None]:
    """For commands that need a server only to read blocks from it."""
    with ExitStack() as stack:
        if not os.environ.get("TOWPATH_BLOCKS"):
            stack.enter_context(prefect_api())
        yield
