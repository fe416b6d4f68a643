"""Real servers and emulators, on loopback. One that cannot start fails the tests that need it."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

BIN = Path(sys.executable).parent
BIGQUERY_ENVIRONMENT = Path(sys.prefix) / "bigquery-emulator"
OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "NO_GCE_CHECK": "true",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "RUNTIME__DLTHUB_TELEMETRY": "false",
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.05)
    return result


@contextmanager
def serving(command, port, folder, env=None, user=None):
    log = Path(folder) / f"server-{port}.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=folder,
            env=os.environ | OFFLINE | (env or {}),
            stdout=output,
            stderr=output,
            user=user,
        )

    def listening():
        assert process.poll() is None, f"{command[0]} stopped: {log.read_text()[-2000:]}"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_until(listening, 120)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.terminate()
        try:
            process.wait(5)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def prefect_server(folder):
    port = free_port()
    command = [BIN / "prefect", "server", "start", "--host", "127.0.0.1", "--port", port, "--no-ui"]
    return serving(
        command, port, folder, {"PREFECT_HOME": str(folder), "PREFECT_API_URL": f"http://127.0.0.1:{port}/api"}
    )


def s3_server(folder):
    port = free_port()
    return serving([BIN / "moto_server", "-H", "127.0.0.1", "-p", port], port, folder)


def gcs_server(folder):
    port = free_port()
    return serving(
        [BIN / "gcp-storage-emulator", "start", "-H", "127.0.0.1", "--port", port, "--in-memory"], port, folder
    )


def bigquery_server(folder, project):
    python = BIGQUERY_ENVIRONMENT / "bin" / "python"
    assert python.exists(), "The BigQuery emulator is not installed: run python3 tests/run.py"
    port = free_port()
    command = [python, Path(__file__).with_name("start_bigquery.py"), "--host", "127.0.0.1", "--port", port]
    return serving(
        [*command, "--grpc-port", free_port(), "--project", project, "--data-dir", folder / "data"], port, folder
    )
