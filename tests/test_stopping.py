"""A run that is stopped ends soon, says so, and leaves nothing running on any server."""

import json
import os
import signal
import subprocess
import time
import uuid
from contextlib import contextmanager, suppress

import pytest

from support.google_cloud import sql_of
from support.project import LATEST_RUN, RUN
from support.servers import BIN, wait_until
from support.web import PrefectApi
from towpath.config.files import read_pipeline

pytestmark = pytest.mark.heavy

MOST_SECONDS = 10  # twice what is promised, for a busy machine
LAST_RESORT = "and was ended"
SLEEPY = """import pathlib, time, towpath
@towpath.python_filter
def step(frame):
    pathlib.Path("begun").touch()
    for _ in range(600):
        try:
            time.sleep(0.1)
        except {}:
            pass
"""


def statements(server, text):
    """Those of other sessions that are under way and contain the text."""
    if hasattr(server, "database"):
        found = server.sql("SELECT query FROM pg_stat_activity WHERE state <> 'idle' AND pid <> pg_backend_pid()")
    else:
        found = server.sql("SELECT info FROM information_schema.processlist WHERE id <> CONNECTION_ID()")
    return [sql for (sql,) in found if text in (sql or "")]


@contextmanager
def running(project):
    with project.start() as run:
        try:
            yield run
        finally:
            run.kill()


def ended(run, how=None):
    """Send the signal, if any, and return what the run said."""
    began = time.monotonic()
    if how:
        run.send_signal(how)
    out, said = run.communicate(timeout=MOST_SECONDS if how else 60)
    print(f"It ended after {time.monotonic() - began:.1f} s.")
    assert (run.returncode, json.loads(out)["state"]) == (128 + how if how else 1, "failed"), said
    assert "Traceback" not in said
    return said


@pytest.mark.parametrize(
    ("origin", "warehouse", "sleep", "how"),
    [
        ("postgres", "duckdb", "pg_sleep(91)::text", signal.SIGINT),
        ("postgres", "postgres", "pg_sleep(92)::text", signal.SIGTERM),
        ("mariadb", "duckdb", "SLEEP(93)", signal.SIGTERM),
    ],
    indirect=["origin", "warehouse"],
)
def test_a_signal_cancels_a_slow_source_query(project, origin, warehouse, sleep, how):
    project.copy(origin, f"SELECT {sleep} AS v")
    with running(project) as run:
        wait_until(lambda: statements(origin, sleep))
        assert LAST_RESORT not in ended(run, how)
    wait_until(lambda: not statements(origin, sleep), 3)
    assert warehouse.columns() == []


def test_ctrl_c_at_a_terminal_spares_the_temporary_server_until_the_run_has_ended(project, origin):
    project.copy(origin, "SELECT pg_sleep(94)::text AS v")
    env = {name: value for name, value in os.environ.items() if name != "PREFECT_API_URL"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([BIN / "towpath", *RUN], env=env, start_new_session=True, **pipes) as run:
        try:
            wait_until(lambda: statements(origin, "pg_sleep(94)"), 120)
            os.killpg(run.pid, signal.SIGINT)
            assert '"failed"' in run.communicate(timeout=MOST_SECONDS)[0] and run.returncode == 130
        finally:
            with suppress(ProcessLookupError):
                os.killpg(run.pid, signal.SIGKILL)


@pytest.mark.parametrize("origin", ["duckdb"], indirect=True)
def test_a_timeout_interrupts_a_slow_query_and_is_told(project, origin, slack, prefect_api):
    project.copy(origin, "SELECT max(hash(range)) AS v FROM range(1000000000000)", alert="alerts", timeout="2s")
    with running(project) as run:
        assert LAST_RESORT not in ended(run)
    (last,) = PrefectApi(prefect_api).post("/flow_runs/filter", json=LATEST_RUN).json()
    assert last["state_name"] == "TimedOut"
    assert "past its `timeout` of 2s" in slack.texts[0] and "was not changed" in slack.texts[0]


def test_a_timeout_interrupts_a_slow_check(project, warehouse, slack):
    slow = "levenshtein(repeat(v, 100), repeat('b', 300)) > 0"
    project.pipeline(alert="alerts", timeout="2s", checks={"row_conditions": slow})
    project.land(a="\n".join(f"{at},v{at}" for at in range(200_000)))
    with running(project) as run:
        ended(run)
    assert warehouse.columns() == [] and "past its `timeout` of 2s" in slack.texts[0]


@pytest.mark.destinations("postgres", "redshift")
def test_a_wait_for_a_lock_is_logged_and_can_be_stopped(project, warehouse, slack):
    project.pipeline(alert="alerts")
    project.land(a="1,a")
    warehouse.create("id bigint, v {text}")
    with warehouse.connect() as migration:
        migration.execute(f"BEGIN; LOCK {warehouse.table}")
        with running(project) as run:
            waiting = next(line for line in run.stderr if "waiting for a lock" in line)
            assert f"held by process {migration.info.backend_pid} (user postgres)" in waiting
            assert LAST_RESORT not in ended(run, signal.SIGTERM)
        wait_until(lambda: not warehouse.sql("SELECT 1 FROM pg_locks WHERE NOT granted"), 3)
    assert len(slack.texts) == 1


@pytest.mark.parametrize("caught", ["Exception", "BaseException"])
def test_a_slow_filter_is_stopped_even_if_it_swallows_the_interruption(project, warehouse, slack, caught):
    project.write("sleepy.py", SLEEPY.format(caught))
    project.pipeline(alert="alerts", filters=[{"python": "sleepy:step"}])
    project.land(a="1,a")
    with running(project) as run:
        wait_until((project.folder / "begun").exists)
        said = ended(run, signal.SIGINT)
    assert (LAST_RESORT in said, warehouse.columns(), len(slack.texts)) == (caught == "BaseException", [], 1)


def test_a_signal_cancels_a_bigquery_job(project, bigquery):
    jobs, cancelled = {}, []

    def never_done(request):
        if "'endless'" in sql_of(request):
            jobs[request.json["jobReference"]["jobId"]] = request.json | {"status": {"state": "RUNNING"}}
        for id, job in jobs.items():
            if request.path.endswith(f"/{id}/cancel"):
                cancelled.append(id)
                return 200, {"job": job}
            if request.path.endswith(id) or sql_of(request):
                return 200, job
        return None

    bigquery.proxy.fault = never_done
    project.copy(bigquery, "SELECT 'endless' AS v")
    with running(project) as run:
        wait_until(lambda: jobs, 120)
        assert LAST_RESORT not in ended(run, signal.SIGTERM)
    assert set(cancelled) == set(jobs)


@pytest.mark.destinations("postgres")
def test_cancel_through_a_worker_stops_a_parent_and_its_shards(project, warehouse, prefect_api):
    name, api = f"p{uuid.uuid4().hex}", PrefectApi(prefect_api)
    warehouse.create("id bigint, v text")
    project.write("sleepy.py", SLEEPY.format("Exception"))
    project.pipeline(name=name, shards=2, filters=[{"python": "sleepy:step"}])
    project.land(a="1,a", b="2,b")
    pipeline = read_pipeline(project.folder / f"deployments/{name}.yaml").model_dump(mode="json")
    api.post("/work_pools/", json={"name": name, "type": "process"})

    def deploy(flow, deployment):
        function = flow.replace("-", "_")
        given = {
            "name": deployment,
            "flow_id": api.post("/flows/", json={"name": flow}).json()["id"],
            "entrypoint": f"towpath.flows.{function}.{function}",
            "work_pool_name": name,
            "pull_steps": [{"prefect.deployments.steps.set_working_directory": {"directory": str(project.folder)}}],
        }
        return api.post("/deployments/", json=given).json()["id"]

    def states():
        found = api.post("/flow_runs/filter", json={"work_pools": {"name": {"any_": [name]}}}).json()
        return [each["state_type"] for each in found]

    deploy("stage-shard", f"{name}-shard")
    given = {"parameters": {"pipeline": pipeline}}
    parent = api.post(f"/deployments/{deploy('load-files', name)}/create_flow_run", json=given).json()["id"]
    # With room for two runs, one shard is running when the parent is cancelled, and the other is still scheduled.
    command = [BIN / "prefect", "worker", "start", "--pool", name, "--limit", "2", "--install-policy", "never"]
    env = os.environ | {"TOWPATH_BLOCKS": str(project.folder / "blocks.yaml"), "PREFECT_WORKER_QUERY_SECONDS": "1"}
    with (project.folder / "worker.log").open("w") as log:
        worker = subprocess.Popen(command, env=env, stdout=log, stderr=log, start_new_session=True)
    try:
        wait_until((project.folder / "begun").exists, 120)
        began = time.monotonic()
        api.post(f"/flow_runs/{parent}/set_state", json={"state": {"type": "CANCELLING"}})
        wait_until(lambda: time.sleep(0.2) or states() == ["CANCELLED"] * 3, 3 * MOST_SECONDS)
        print(f"They ended after {time.monotonic() - began:.1f} s.")
    finally:
        os.killpg(worker.pid, signal.SIGKILL)
        worker.wait()
    assert warehouse.sql(f"SELECT 1 FROM pg_tables WHERE tablename LIKE '%{parent.replace('-', '')}%'") == []
    assert warehouse.rows() == []
