"""A project in production: a Prefect server with its services, and a process worker."""

import os
import signal
import subprocess
import time
from contextlib import ExitStack

from support import servers
from support.servers import BIN, wait_until
from support.web import PrefectApi

# Runs renew their lease every few seconds, and not every few minutes.
# Prefect cannot be imported while Python starts up, so the module is changed once something else has imported it.
HASTE = """import os, sys, threading, time
def hurry():
    while not hasattr(leases := sys.modules.get("prefect.concurrency._leases"), "_RENEWAL_FRACTION"):
        time.sleep(0.01)
    leases._RENEWAL_FRACTION = 0.01
if os.environ.get("PREFECT__FLOW_RUN_ID"):
    threading.Thread(target=hurry, daemon=True).start()
"""
ENDED = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")


class Production(ExitStack):
    def __init__(self, project):
        super().__init__()
        self.project, self._port = project, servers.free_port()
        self.api = PrefectApi(url := f"http://127.0.0.1:{self._port}/api")
        self._server, self._worker = self.enter_context(ExitStack()), self.enter_context(ExitStack())
        project.write("haste/sitecustomize.py", HASTE)
        paths = [str(project.folder / "haste"), *filter(None, [os.environ.get("PYTHONPATH")])]
        self._env = os.environ | {
            "PREFECT_API_URL": url,
            "PREFECT_WORKER_QUERY_SECONDS": "1",
            "PYTHONPATH": os.pathsep.join(paths),
        }

    def start_server(self):
        """Or restart it."""
        self._server.close()
        quick = {"PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "5"}
        self._server.enter_context(servers.prefect_server(self.project.folder, "--no-ui", port=self._port, env=quick))

    def start_worker(self):
        command = [BIN / "prefect", "worker", "start", "--pool", "towpath"]
        log = self._worker.enter_context((self.project.folder / "worker.log").open("a"))
        worker = subprocess.Popen(
            command, cwd=self.project.folder, env=self._env, stdout=log, stderr=log, start_new_session=True
        )
        self._worker.callback(worker.wait)
        self._worker.callback(os.killpg, worker.pid, signal.SIGKILL)

    def stop_worker(self):
        self._worker.close()

    def command(self, program, *arguments, status=0):
        done = subprocess.run(
            [BIN / program, *arguments], cwd=self.project.folder, env=self._env, capture_output=True, text=True
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    def deployment(self, name):
        return self.api.post("/deployments/filter", json={"deployments": {"name": {"any_": [name]}}}).json()[0]

    def start(self, name, **given):
        return self.api.post(f"/deployments/{self.deployment(name)['id']}/create_flow_run", json=given).json()["id"]

    def read(self, id):
        return self.api.get(f"/flow_runs/{id}").json()

    def wait(self, condition, seconds=120):
        return wait_until(lambda: time.sleep(0.4) or condition(), seconds)

    def ending(self, id):
        """The name of its last state, once its process and so its hooks have ended."""
        self.wait(lambda: self.read(id)["state_type"] in ENDED and not self.processes(id))
        return self.read(id)["state_name"]

    def run(self, name, **given):
        return self.ending(self.start(name, **given))

    def retry(self, id):
        """As the UI's button does."""
        state = {"type": "SCHEDULED", "name": "AwaitingRetry", "message": "Retry from the UI"}
        self.api.post(f"/flow_runs/{id}/set_state", json={"state": state, "force": True})
        return self.ending(id)

    def runs(self, name):
        which = {"deployments": {"name": {"any_": [name]}}, "sort": "EXPECTED_START_TIME_ASC"}
        return self.api.post("/flow_runs/filter", json=which).json()

    def log(self, id):
        which = {"logs": {"flow_run_id": {"any_": [id]}}}
        return "\n".join(each["message"] for each in self.api.post("/logs/filter", json=which).json())

    def processes(self, id):
        search = f"grep -lsaz '^PREFECT__FLOW_RUN_ID={id}' /proc/*/environ"
        found = subprocess.run(search, shell=True, capture_output=True, text=True)
        return [int(path.split("/")[2]) for path in found.stdout.split()]

    def kill(self, id):
        for process in self.processes(id):
            os.kill(process, signal.SIGKILL)
