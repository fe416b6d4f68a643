import httpx
import pytest

from support.project import LATEST_RUN
from support.web import HANG_UP


def latest_run(api):
    return httpx.post(f"{api}/flow_runs/filter", json=LATEST_RUN).json()[0]


def test_one_message_has_the_cause_the_effect_and_a_link_but_no_value(project, warehouse, slack, prefect_api):
    project.pipeline(alert="alerts")
    project.land(a="1,a")
    project.run()
    assert not slack.messages
    project.land(**{"<!channel>": "PRIVATE,b"})
    assert "PRIVATE" in project.fail()
    (text,) = slack.texts
    run = latest_run(prefect_api)
    for words in (
        "job failed",
        "&lt;!channel&gt;.csv, line 2",
        f"{warehouse.table} was not changed",
        f"/runs/flow-run/{run['id']}",
    ):
        assert words in text
    assert "PRIVATE" not in str(slack.messages) + run["state"]["message"]


@pytest.mark.parametrize(
    ("table", "content", "keys"),
    [
        ("id BIGINT, v VARCHAR UNIQUE", "id,v\n1,PRIVATE\n2,PRIVATE\n", {}),
        ("id BIGINT, v UUID", "id,v\n1,PRIVATE\n", {}),
        ("id BIGINT, v VARCHAR", "1,PRIVATE\n", {}),
        ("id BIGINT, v VARCHAR", "1,PRIVATE\n", {"columns": []}),
        ("id BIGINT, v VARCHAR", "id,v\n1,PRIVATE\n", {"filters": [{"where": "v::INT > 0"}]}),
    ],
)
def test_no_kind_of_fault_carries_a_cell_to_slack(project, warehouse, slack, table, content, keys):
    warehouse.create(table)
    project.pipeline(alert="alerts", **keys)
    project.write("landing/a.csv", content)
    assert "PRIVATE" in project.fail()
    (text,) = slack.texts
    assert "PRIVATE" not in text


def test_a_message_is_sent_again_until_slack_takes_it(project, slack):
    slack.replies = [(429, b"slow down", {"Retry-After": "0"}), HANG_UP]
    project.pipeline(alert="alerts")
    project.fail()
    assert len(slack.messages) == 1


def test_a_dead_webhook_hides_neither_the_cause_nor_itself_and_fails_no_load(project, slack):
    slack.replies = [(404, b"channel_not_found")]
    project.pipeline(alert="alerts")
    said = project.fail()
    assert "No file matches" in said and "channel_not_found" in said and "hook-secret" not in said
    slack.replies = [HANG_UP] * 9
    project.land(a="1,a")
    assert project.run().state == "loaded"


def test_parameters_that_were_edited_wrongly_are_reported(project, slack, monkeypatch):
    from towpath.flows.load_files import load_files

    monkeypatch.setenv("TOWPATH_BLOCKS", "blocks.yaml")
    assert load_files(pipeline={"name": "edited", "alert": "alerts"}, return_state=True).is_failed()
    (text,) = slack.texts
    assert "edited failed" in text and "source: is required" in text


def test_the_summary_is_an_artifact(project, warehouse, prefect_api):
    project.pipeline()
    project.write("landing/a.csv", "id,v,memo\n1,a,x\n")
    assert "Left out, as not declared: memo" in project.towpath("run", "job", "--blocks", "blocks.yaml").out
    of_run = {"artifacts": {"flow_run_id": {"any_": [latest_run(prefect_api)["id"]]}}}
    (artifact,) = httpx.post(f"{prefect_api}/artifacts/filter", json=of_run).json()
    assert '"written": 1' in artifact["data"] and "memo" in artifact["data"]
