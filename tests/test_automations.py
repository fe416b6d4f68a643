"""What the server tells Slack when no run can."""

import datetime as dt
import os
import subprocess
import sys
import time

import pytest

from support import servers
from support.servers import wait_until
from support.web import PrefectApi
from towpath.config.automations import HANDLED

QUICK_SETUP = """import sys, towpath.config.automations as a, towpath.cli.main as m
a.SILENT_SECONDS = a.STARTING_SECONDS = a.HOOK_SECONDS = 10
sys.exit(m.main(["setup", "--blocks", "blocks.yaml"]))"""


@pytest.mark.heavy
@pytest.mark.timeout(400)
def test_each_kind_of_silence_is_told_once(project, tmp_path, slack):
    project.pipeline(alert="alerts")
    with servers.prefect_server(tmp_path, "--no-ui") as url:
        subprocess.run(
            [sys.executable, "-c", QUICK_SETUP], env=os.environ | {"PREFECT_API_URL": f"{url}/api"}, check=True
        )
        api, tags = PrefectApi(f"{url}/api"), ["towpath", "alert:alerts"]
        flow = api.post("/flows/", json={"name": "load-files"}).json()["id"]
        time.sleep(3)  # for the server to take the automations up

        def run(name, *states, event=None, run_name="a run"):
            given = {"name": name, "flow_id": flow, "tags": tags, "work_pool_name": "towpath"}
            deployment = api.post("/deployments/", json=given).json()["id"]
            id = api.post(f"/deployments/{deployment}/create_flow_run", json={"name": run_name}).json()["id"]
            for state in states:
                api.post(f"/flow_runs/{id}/set_state", json={"state": {"type": state}, "force": True})
            related = [{"prefect.resource.id": f"prefect.tag.{tag}", "prefect.resource.role": "tag"} for tag in tags]
            resource = {"prefect.resource.id": f"prefect.flow-run.{id}", "prefect.resource.name": run_name}
            about = {"resource": resource, "related": related, "id": id}
            if event:
                api.post("/events", json=[{"event": event, "occurred": str(dt.datetime.now(dt.UTC)), **about}])

        run("unclaimed")
        run("unstarted", "PENDING")
        run("silent", "PENDING", "RUNNING", event="prefect.flow-run.heartbeat")
        run("unreported", "PENDING", "RUNNING", "FAILED")
        run("reported", "PENDING", "RUNNING", "FAILED", event=HANDLED)
        for ending in ("FAILED", "CRASHED"):
            run("tried", "PENDING", "RUNNING", ending, run_name="trial of tried")
        run("fine", "PENDING", "RUNNING", "COMPLETED")
        for _ in range(3):
            run("flapping", "PENDING", "RUNNING", "CRASHED")
        wait_until(lambda: len(slack.messages) >= 5, 120)
        time.sleep(12)
    assert sorted(each["text"].split("\n")[0][2:] for each in slack.messages) == [
        "flapping crashed",
        "silent crashed",
        "unclaimed is late",
        "unreported failed",
        "unstarted crashed",
    ]
