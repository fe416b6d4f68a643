"""Runs of deployments, and the commands around them."""

import datetime as dt
import time
import uuid

import pytest

from support.project import ID_AND_TEXT
from support.warehouses import DuckDb, connector
from towpath.config.files import FLOWS, read_pipeline
from towpath.core.state import Checkpoint

BLOCKS = ("--blocks", "blocks.yaml")


def test_a_streak_of_failures_is_one_message_a_reminder_and_a_recovery(project, deployment, slack, monkeypatch):
    project.pipeline(alert="alerts")
    slack.replies = [(404, b"no_service")]  # so the first is not delivered
    assert [deployment.run() for _ in range(3)] == ["Failed"] * 3
    monkeypatch.setattr("towpath.flows.runtime.slack_thread.REMINDER_SECONDS", 0)
    deployment.run()
    project.land(a="1,a")
    assert [deployment.run() for _ in range(2)] == ["Completed"] * 2
    titles = ["job failed, 2 times in a row", "job failed, 4 times in a row", "job has recovered"]
    assert [each["text"] for each in slack.messages] == titles


def test_a_new_cause_is_told_at_once_and_an_old_one_is_not(project, deployment, slack):
    project.pipeline(alert="alerts")
    deployment.run()
    for rows in ("x,a", "1,a\nx,a"):  # the same fault, on another line
        project.land(a=rows)
        deployment.run()
    assert ["No file matches" in text for text in slack.texts] == [True, False]


def test_a_run_that_was_killed_with_its_worker_is_settled_by_the_next_success(project, deployment, slack):
    project.pipeline(alert="alerts")
    project.land(a="1,a")
    killed = deployment.create_run(["RUNNING"])
    assert [deployment.run() for _ in range(2)] == ["Completed"] * 2
    assert deployment.api.get(f"/flow_runs/{killed}").json()["state_name"] == "Lost"
    (text,) = slack.texts
    assert "job has recovered" in text and "after a crash" in text


def test_a_recovery_that_slack_refused_is_told_by_the_next_run(project, deployment, slack):
    project.pipeline(alert="alerts")
    project.land(a="1,a")
    deployment.create_run(["RUNNING", "CRASHED"])
    slack.replies = [(404, b"no_service")]
    assert [deployment.run() for _ in range(3)] == ["Completed"] * 3
    assert [each["text"] for each in slack.messages] == ["job has recovered"]


def test_a_run_that_catches_up_says_which_date_it_did_not_load(project, warehouse, deployment, slack):
    project.pipeline("append", alert="alerts", source={"store": "landing", "path": "d{date:%d}", "min_age": "0s"})
    (id,) = deployment.overdue_runs(1)
    today = dt.date.fromisoformat(deployment.api.get(f"/flow_runs/{id}").json()["expected_start_time"][:10])
    project.land(**{f"d{today - dt.timedelta(1):%d}": "1,a", f"d{today:%d}": "x,a"})
    assert deployment.run(id=id) == "Failed" and warehouse.rows() == [(1, "a")]
    assert f"for {today - dt.timedelta(1)}, in full" in slack.texts[0] and f"{today} was not changed" in slack.texts[0]


def test_retry_appends_nothing_again_from_a_source_that_has_moved(project, warehouse, deployment, tmp_path):
    id = None
    for name in ("primary", "replica"):
        (origin := DuckDb(tmp_path / f"{name}.duckdb")).sql("CREATE TABLE t AS SELECT 1 AS id")
        project.copy(origin, "SELECT * FROM t", "append")
        deployment.deploy()
        id = id or deployment.create_run()
        assert deployment.retry(id) == "Completed"
    assert warehouse.rows() == [(1,)]


def test_a_run_that_keeps_being_evicted_fails_but_can_be_retried(project, deployment, slack):
    project.pipeline(alert="alerts")
    project.land(a="1,a")
    evicted = ["RUNNING", "SCHEDULED"]
    assert deployment.run(evicted * 3) == "Failed" and "evicted" in slack.texts[0]
    assert deployment.run([*evicted * 3, "FAILED", "SCHEDULED", *evicted * 2]) == "Completed"


@pytest.mark.destinations
def test_a_dead_producer_is_noticed(project):
    project.pipeline("append", expect_every="1h")
    project.land(a="1,a")
    assert [project.run().state for _ in range(2)] == ["loaded", "nothing-new"]
    project.pipeline("append", expect_every="1s")
    time.sleep(1)
    assert "`expect_every` is 1s" in project.fail()


def test_backfill_status_and_rejects(project, warehouse):
    name = uuid.uuid4().hex
    source = {"store": "landing", "path": "d{date:%d}"}
    project.pipeline("append", name=name, source=source, format={"max_bad_rows": 1}, schedule="* * * * *", alert="none")
    assert "never" in project.towpath("status").out
    project.land(d04="4,a", d05="x,a\ny,b", d06="6,a\nz,kept")
    result = project.towpath("backfill", name, "--from", "2026-01-04", "--to", "2026-01-06", *BLOCKS)
    assert (result.status, warehouse.rows("id")) == (1, [(4,), (6,)]) and "Failed: 2026-01-05" in result.err
    row = project.towpath("status").out.splitlines()[1].split()
    assert (row[1], row[-4:]) == ("Completed", ["2", "1", "1", "0"])
    assert all(words in project.towpath("rejects", name, *BLOCKS).out for words in ("d06.csv", "line 3", "kept"))


@pytest.mark.destinations
def test_connect_rehearses_a_load_and_changes_no_table(project, warehouse):
    project.pipeline("merge", {"key": "id"})
    project.land(a="1,a")
    assert (project.towpath("check", "--connect", *BLOCKS).err, warehouse.columns()) == ("", [])
    project.run()
    assert (project.towpath("check", "--connect", *BLOCKS).err, warehouse.rows()) == ("", [(1, "a")])


@pytest.mark.destinations("postgres")
def test_connect_names_the_missing_permission(project, warehouse):
    project.pipeline()
    project.land(a="1,a")
    project.run()
    login = connector("postgresql+psycopg", warehouse.port, warehouse.schema, "postgres")
    warehouse.sql(
        f"CREATE USER {{s}} PASSWORD '{login['connection_info']['password']}'; GRANT USAGE ON SCHEMA {{s}}, _towpath "
        "TO {s}; GRANT SELECT, INSERT ON ALL TABLES IN SCHEMA {s}, _towpath TO {s}"
    )
    project.add_blocks(warehouse=login)
    assert "DELETE" in (said := project.towpath("check", "--connect", *BLOCKS).err) and "permission denied" in said


@pytest.mark.destinations
def test_shards_stage_and_only_the_parent_publishes(project, warehouse, monkeypatch):
    from towpath.blocks.resolve import adapter
    from towpath.core.connector import Adapters
    from towpath.core.state import RunInfo
    from towpath.flows.stage_shard import stage_shard
    from towpath.sources.files.source import FileSource
    from towpath.writing.shards import Sharing

    columns = [*ID_AND_TEXT[:1], {"name": "v", "type": "json"}]
    project.pipeline("merge", {"key": "id"}, columns=columns, shards=2, format={"max_bad_rows": 1})
    project.land(a="1,1\n2,1\nx,1", b="2,22\n3,22")
    monkeypatch.setenv("TOWPATH_BLOCKS", "blocks.yaml")
    job = FileSource(
        read_pipeline(project.folder / "deployments/job.yaml"),
        RunInfo("job", "0" * 32, dt.date.today()),
        Adapters(adapter),
    )
    planned = job.plan()
    (sharing := Sharing(job.table, job.objects, 2)).hand_out()
    for share in [*reversed(sharing.shares), next(iter(sharing.shares))]:  # one of them twice, as after an eviction
        stage_shard(job.pipeline, job.run.date, share)
    assert warehouse.columns() == []
    gathered = list(sharing.gather(1))
    with job.open_writer(planned) as writer:
        batches, files = zip(*gathered, strict=True)
        for batch in batches:
            writer.write(batch)
        outcome = writer.commit(Checkpoint([each for share in files for each in share]))
    sharing.clear()
    assert (outcome.read, outcome.written, outcome.rejected) == (5, 3, 1)
    assert [(id, int(v)) for id, v in warehouse.rows()] == [(1, 1), (2, 22), (3, 22)]
    assert project.run().state == "nothing-new"


def test_a_chain_must_name_pipelines_and_have_an_end(project):
    project.pipeline(name="a", after="b", alert="none")
    assert "`b` is no pipeline" in project.towpath("sync").err
    project.pipeline(name="b", after="a", alert="none")
    assert "for ever" in project.towpath("check").err


def test_init_gives_a_project_that_runs_and_overwrites_nothing(project):
    assert project.towpath("init").status == 0
    assert project.towpath("run", "customers", "--blocks", "blocks/local.yaml").status == 0
    assert [project.towpath(*each).status for each in (["sync", "--check"], ["check", "--models"], ["init"])] == [
        0,
        0,
        2,
    ]


def test_every_field_of_the_forms_is_described():
    schemas = [model.model_json_schema() for model in FLOWS.values()]
    models = [each for schema in schemas for each in (schema, *schema["$defs"].values())]
    assert [name for model in models for name, field in model["properties"].items() if "description" not in field] == []


def test_only_overdue_scheduled_runs_of_an_undated_pipeline_are_dropped(project, deployment):
    from prefect.client.schemas.objects import FlowRun

    from towpath.flows.runtime.server import cancel_overdue

    api, now = deployment.api, dt.datetime.now(dt.UTC)
    api.post(f"/deployments/{deployment.id}/schedules", json=[{"schedule": {"cron": "0 0 * * *"}, "active": True}])
    api.post(
        f"/deployments/{deployment.id}/schedule",
        json={"start_time": str(now - dt.timedelta(3)), "min_runs": 5, "max_runs": 5},
    )
    manual = api.post(f"/deployments/{deployment.id}/create_flow_run", json={}).json()
    assert len(cancel_overdue(FlowRun.model_validate(manual))) == 3
    ours = {"flow_runs": {"deployment_id": {"any_": [deployment.id]}}}
    assert (
        sorted(each["state_name"] for each in api.post("/flow_runs/filter", json=ours).json())
        == ["Scheduled"] * 3 + ["Superseded"] * 3
    )
