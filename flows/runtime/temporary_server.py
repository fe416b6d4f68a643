"""A Prefect server for when no API is configured. Its database is in PREFECT_HOME, so blocks and runs are kept."""

import os
import runpy
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryFile
from urllib.parse import urlsplit

lazy from filelock import FileLock
lazy from prefect.settings import get_current_settings

from towpath.errors import DataError

_START_SECONDS = 120
_SETTINGS = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_UI_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_SCHEDULER_ENABLED": "false",
}


@contextmanager
def temporary_server(with_ui: bool = False) -> Iterator[str]:
    """Start a server, and yield the URL of its API."""
    print("No Prefect API is configured, so a temporary one is starting.", file=sys.stderr)
    home = get_current_settings().home
    home.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        log = stack.enter_context(TemporaryFile("w+"))
        with FileLock(home / "towpath-start.lock"):  # two servers must not migrate one database at once
            with socket.create_server(("127.0.0.1", 0)) as probe:
                port = probe.getsockname()[1]
            url = f"http://127.0.0.1:{port}/api"
            command = [sys.executable, "-P", "-m", __name__, "--factory", "prefect.server.api.server:create_app"]
            ui = {
                "PREFECT_SERVER_SERVICES_SCHEDULER_ENABLED": "true",  # or a schedule would show Active and never fire
                "PREFECT_SERVER_UI_ENABLED": "true",
                "PREFECT_SERVER_UI_API_URL": url,
                "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
            }
            server = subprocess.Popen(
                [*command, "--host", "127.0.0.1", "--port", str(port), "--timeout-graceful-shutdown", "1"],
                env={**os.environ, **_SETTINGS, "PREFECT_HOME": str(home), **(ui if with_ui else {})},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )
            stack.enter_context(server)
            stack.callback(stop, server)
            deadline = time.monotonic() + _START_SECONDS
            while not is_listening(url):
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise DataError("The temporary Prefect server did not start.", "".join(log.readlines()[-3:]))
                time.sleep(0.1)
        yield url


def is_listening(url: str) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(url).port)) == 0


def stop(server: subprocess.Popen[bytes]) -> None:
    server.terminate()
    try:
        server.wait(3)
    except subprocess.TimeoutExpired:
        server.kill()
        server.wait()


def _end_with_parent() -> None:
    """The parent holds the other end of stdin, which therefore closes even if the parent is killed."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    # Ctrl-C reaches the whole process group, and a stopped run still has to report to this server.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    threading.Thread(target=_end_with_parent, daemon=True).start()
    runpy.run_module("uvicorn", run_name="__main__")
