"""A project from `towpath init`, from `prefect deploy` to Jobs."""

import os
import pty
import subprocess
import time

import pytest
import yaml

from support import kubernetes, servers
from support.servers import BIN, wait_until
from support.warehouses import DuckDb
from support.web import PrefectApi

STALLING = """import contextlib, os, pathlib, time, towpath
@towpath.python_filter
def step(frame):
    with contextlib.suppress(FileNotFoundError):
        pathlib.Path("stall").rename(f"stalled-{os.getpid()}")
        time.sleep(300)
    return frame
"""


@pytest.mark.heavy
@pytest.mark.timeout(600)
def test_loads_models_and_shards_run_as_jobs_and_a_killed_pod_is_told_once(tmp_path, slack):
    folder = tmp_path / "project"
    with (
        servers.prefect_server(tmp_path, "--no-ui") as url,
        kubernetes.cluster(tmp_path / "cluster", folder) as cluster,
    ):
        api = PrefectApi(f"{url}/api")
        env = os.environ | {"PREFECT_API_URL": f"{url}/api", "SLACK_WEBHOOK_URL": slack.url}

        def command(program, *arguments, cwd=folder):
            """On a terminal, where a prompt would wait for ever."""
            _, terminal = pty.openpty()
            done = subprocess.run(
                [BIN / program, *arguments], cwd=cwd, env=env, stdin=terminal, capture_output=True, timeout=90
            )
            assert done.returncode == 0, done.stdout + done.stderr

        def start(deployment):
            id = api.get(f"/deployments/name/load-files/{deployment}").json()["id"]
            return api.post(f"/deployments/{id}/create_flow_run", json={}).json()["id"]

        def ending(**which):
            ended = {"state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}}} | {
                k: {"any_": [v]} for k, v in which.items()
            }
            return wait_until(
                lambda: time.sleep(0.5) or api.post("/flow_runs/filter", json={"flow_runs": ended}).json(), 150
            )[0]

        def start_and_kill(deployment):
            """The first pod to reach the filter."""
            (folder / "stall").touch()
            id = start(deployment)
            (stalled,) = wait_until(lambda: list(folder.glob("stalled-*")), 120)
            stalled.unlink()
            cluster.kill_pods(holding=int(stalled.name.removeprefix("stalled-")))
            return id

        def settings():
            fixed = ("id", "name", "parameters", "tags", "description", "concurrency_limit")
            found = api.post("/deployments/filter", json={"sort": "NAME_ASC"}).json()
            names = sorted(each["name"] for each in api.post("/automations/filter").json())
            return [[*map(each.get, fixed), [one["id"] for one in each["schedules"]]] for each in found], names

        command("towpath", "init", "project", cwd=tmp_path)
        (folder / "own.py").write_text(STALLING)
        customers = yaml.load((folder / "deployments/customers.yaml").read_text(), yaml.BaseLoader)
        customers["filters"].append({"python": "own:step"})
        (folder / "deployments/customers.yaml").write_text(yaml.safe_dump(customers | {"schedule": "0 0 29 2 *"}))
        customers["destination"]["table"] = "raw.sharded"
        (folder / "deployments/sharded.yaml").write_text(yaml.safe_dump(customers | {"schedule": None, "shards": 2}))
        command("towpath", "sync")
        command("towpath", "blocks", "apply", "blocks/local.yaml")
        seen = []
        for _ in range(2):
            command("towpath", "setup")
            command("prefect", "deploy", "--all")
            seen.append(settings())
        assert seen[0] == seen[1]

        cluster.kubectl("apply", "-k", folder / "deployments/kubernetes")
        warehouse = DuckDb(folder / "data/warehouse.duckdb")
        with kubernetes.worker(cluster, env):
            killed = start_and_kill("customers")
            assert ending(id=killed)["state_type"] == "CRASHED"
            assert "customers crashed" in wait_until(lambda: slack.messages)[0]["text"]
            assert killed in slack.messages[0]["text"]

            assert ending(id=start("customers"))["state_type"] == "COMPLETED"
            models = ending(name="marts after customers")
            assert models["state_type"] == "COMPLETED" and models["parameters"]["date"]
            assert warehouse.sql("SELECT SUM(members) FROM mart.stores") == [(1000,)]

            assert ending(id=start_and_kill("sharded"))["state_type"] == "COMPLETED"
            assert warehouse.sql("SELECT count(*), count(DISTINCT customer_id) FROM raw.sharded") == [(1000, 1000)]
        assert [each["text"].split("\n")[0].lstrip("🔴 ") for each in slack.messages] == [
            "customers crashed",
            "customers has recovered",
        ]
