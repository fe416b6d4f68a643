"""Chains and alerts, with a real server and worker. The tests share them, and each has pipelines of its own."""

import time
from importlib.metadata import version

import pytest
import yaml

from support import warehouses
from support.production import Production
from support.project import Project
from support.web import Slack, answering

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(400), pytest.mark.xdist_group("production")]


@pytest.fixture(scope="module")
def slack():
    with answering(webhook := Slack()) as webhook.url:
        yield webhook


@pytest.fixture(scope="module")
def database(postgres_port):
    return warehouses.Postgres(postgres_port)


@pytest.fixture(scope="module")
def production(tmp_path_factory, database, slack):
    project = Project(tmp_path_factory.mktemp("production"), database, slack.url)
    database.sql("CREATE SCHEMA {s}")

    def copy(name, *tables, **keys):
        for table in tables:
            database.sql(f"CREATE TABLE {{s}}.{table} AS SELECT 1 AS id")
        source = {"tables": [f"{database.schema}.{table}" for table in tables], "cursor": "id", "look_back": 0}
        into = {"table": f"{database.schema}.copy_{{table}}", "key": "id"}
        project.copy(database, source, "merge", into, name=name, alert="alerts", **keys)

    def follow(name):
        into = {"table": f"{database.schema}.after_{name}"}
        project.copy(database, "SELECT 1 AS id", into=into, name=f"after-{name}", after=name, alert="alerts")

    copy("partial", "a", "b")
    copy("killed", "c", "d")
    copy("tried", "e")
    copy("restarted", "f")
    copy("timed", "g", schedule="* * * * *", paused=True)
    copy("held", "h", schedule="0 0 29 2 *")
    for name in ("partial", "killed", "tried"):
        follow(name)
    with Production(project) as production:
        production.start_server()
        production.command("towpath", "blocks", "apply", "blocks.yaml")
        production.command("towpath", "setup", "--type", "process")
        production.command("towpath", "sync")
        production.command("prefect", "--no-prompt", "deploy", "--all")
        production.start_worker()
        yield production


def titles(slack, name):
    firsts = [each["text"].split("\n")[0].lstrip("🔴🟡 ") for each in slack.messages]
    return [each.removeprefix(f"{name} ") for each in firsts if each.startswith(f"{name} ")]


def followers(production, name, count):
    """There must be that many, and no more even a moment later."""
    production.wait(lambda: len(production.runs(f"after-{name}")) >= count, 60)
    time.sleep(2)
    runs = production.runs(f"after-{name}")
    assert len(runs) == count
    return runs


def blocked(production, database):
    production.wait(lambda: database.sql("SELECT 1 FROM pg_locks WHERE NOT granted AND relation IS NOT NULL"))


def test_a_chain_waits_for_a_success_and_starts_after_a_mended_retry(production, database, slack):
    database.sql("ALTER TABLE {s}.b RENAME TO gone")
    id = production.start("partial")
    assert production.ending(id) == "Failed"
    followers(production, "partial", 0)
    log = production.log(id)
    assert f"did publish to {database.schema}.copy_a" in log and f"{database.schema}.copy_b was not changed" in log
    assert log.count("does not exist") == 1 and "unexpected exception" not in log

    database.sql("ALTER TABLE {s}.gone RENAME TO b")
    assert production.retry(id) == "Completed"
    (follower,) = followers(production, "partial", 1)
    assert production.ending(follower["id"]) == "Completed"
    assert production.read(follower["id"])["name"] == "after-partial after partial"
    assert id in production.log(follower["id"])

    assert production.retry(id) == "Completed"
    followers(production, "partial", 1)
    database.sql("INSERT INTO {s}.a VALUES (2)")
    assert production.retry(id) == "Completed"
    followers(production, "partial", 2)
    assert database.sql("SELECT id FROM {s}.copy_a ORDER BY 1") == [(1,), (2,)]
    assert titles(slack, "partial") == ["failed", "has recovered"]


def test_what_a_killed_run_published_starts_the_chain_later_and_each_crash_is_told(production, database, slack):
    def kill_between_the_tables():
        with database.connect() as migration:
            migration.execute(f"BEGIN; LOCK {database.schema}.copy_d IN SHARE MODE")
            id = production.start("killed")
            blocked(production, database)
            production.kill(id)
        assert production.ending(id) == "Crashed"

    assert production.run("killed") == "Completed"
    followers(production, "killed", 1)
    database.sql("INSERT INTO {s}.c VALUES (2); INSERT INTO {s}.d VALUES (2)")
    kill_between_the_tables()
    assert database.sql("SELECT count(*) FROM {s}.copy_c") == [(2,)]
    database.sql("DELETE FROM {s}.d WHERE id = 2")  # so that the next run finds nothing new
    assert production.run("killed") == "Completed"
    followers(production, "killed", 2)
    database.sql("INSERT INTO {s}.d VALUES (2)")
    kill_between_the_tables()
    production.wait(lambda: len(titles(slack, "killed")) == 3, 30)
    assert titles(slack, "killed") == ["crashed", "has recovered", "crashed"]


def test_trials_start_no_chain_and_change_no_alert(production, database, slack):
    pipeline = production.deployment("tried")["parameters"]["pipeline"]
    mistyped = pipeline | {"source": pipeline["source"] | {"cursor": "typo"}}
    assert production.run("tried", parameters={"pipeline": mistyped}) == "Failed"
    database.sql("ALTER TABLE {s}.e RENAME id TO typo")
    assert production.run("tried") == "Failed"
    database.sql("ALTER TABLE {s}.e RENAME typo TO id")
    scratch = pipeline | {"destination": pipeline["destination"] | {"table": f"{database.schema}.scratch_{{table}}"}}
    assert production.run("tried", parameters={"pipeline": scratch}) == "Completed"
    production.command("towpath", "run", "tried", "--blocks", "blocks.yaml")
    followers(production, "tried", 0)
    assert [each["name"].startswith("trial of tried") for each in production.runs("tried")] == [True, False, True]
    assert titles(slack, "tried") == ["failed in a trial run", "failed"]

    # The local run wrote to the real table, and that is news to what comes after.
    assert production.run("tried") == "Completed"
    followers(production, "tried", 1)
    assert titles(slack, "tried")[2:] == ["has recovered"]


def test_a_schedule_that_is_resumed_fires(production, database):
    deployment = production.deployment("timed")
    schedule = f"/deployments/{deployment['id']}/schedules/{deployment['schedules'][0]['id']}"
    production.api.patch(schedule, json={"active": True})
    first = production.wait(lambda: production.runs("timed"))[0]
    assert production.ending(first["id"]) == "Completed"
    production.api.patch(schedule, json={"active": False})
    assert database.sql("SELECT id FROM {s}.copy_g") == [(1,)]
    assert "Started by its schedule" in production.log(first["id"])


def test_a_pause_outlasts_a_deploy_and_every_automation_is_described(production):
    deployment = production.deployment("held")
    assert deployment["schedules"][0]["active"]
    schedule = f"/deployments/{deployment['id']}/schedules/{deployment['schedules'][0]['id']}"
    production.api.patch(schedule, json={"active": False})
    production.command("prefect", "--no-prompt", "deploy", "--name", "held")
    assert [each["active"] for each in production.deployment("held")["schedules"]] == [False]
    assert all(each["description"] for each in production.api.post("/automations/filter").json())


def test_a_deployment_of_the_first_release_still_runs(production, database):
    listed = yaml.safe_load((production.project.folder / "prefect.yaml").read_text())
    (old,) = [each for each in listed["deployments"] if each["name"] == "held"]
    old |= {"name": "old", "concurrency_limit": 1, "schedules": []}
    old["parameters"]["pipeline"] |= {"name": "old", "description": "Old.", "paused": True, "tags": ["x"]}
    production.project.write("old.yaml", yaml.safe_dump(listed | {"deployments": [old]}))
    production.command("prefect", "--no-prompt", "deploy", "--all", "--prefect-file", "old.yaml")
    assert production.run("old", parameters={"date": "2026-01-05"}) == "Completed"
    assert database.sql("SELECT id FROM {s}.copy_h") == [(1,)]


def test_a_run_outlives_a_restart_of_the_server(production, database, slack):
    with database.connect() as migration:
        migration.execute(f"BEGIN; LOCK {database.schema}.f")
        id = production.start("restarted")
        blocked(production, database)
        production.start_server()
        production.wait(lambda: "lease renewal failed" in production.log(id))
    assert production.ending(id) == "Completed"
    assert database.sql("SELECT id FROM {s}.copy_f") == [(1,)]
    assert production.run("restarted") == "Completed"
    assert titles(slack, "restarted") == []


def test_a_run_that_is_starting_during_a_restart_is_queued_again(production, slack):
    def propose(state):
        client = {"User-Agent": f"prefect/{version('prefect')} (API 0.8.4)"}
        production.api.post(f"/flow_runs/{id}/set_state", json={"state": state}, headers=client)
        return production.read(id)["state"]

    production.stop_worker()
    id = production.start("restarted")
    pending = propose({"type": "PENDING"})  # as a worker does
    production.start_server()
    time.sleep(3)  # for the server to take the automations up
    # It holds an event back for 15 minutes if it has forgotten the one before, so remind it of that.
    about = {"id": pending["id"], "occurred": pending["timestamp"], "resource": {"prefect.resource.id": id}}
    production.api.post("/events", json=[{"event": "reminder", **about}])
    propose({"type": "RUNNING", "state_details": pending["state_details"]})  # as its pod does
    production.start_worker()
    production.wait(lambda: production.read(id)["state_name"] == "Completed")
    assert titles(slack, "restarted") == ["was cancelled by Prefect, and is queued again"]
