"""`towpath status`, on runs that are made through the API."""

import datetime as dt
import json
import re
import uuid

import pytest

from support.aws import Uploads
from support.project import ID_AND_TEXT
from support.web import PrefectApi, answering, forward_to_prefect
from towpath.config.deployments import TRIAL, pipeline_tag
from towpath.core.summary import COUNTS

START = dt.datetime(2026, 1, 5, tzinfo=dt.UTC)


def loaded(table, rows):
    return {"table": table, "state": "loaded", "notes": ""} | dict(zip(COUNTS, [rows, rows, 0, 0], strict=True))


def failed(table, cause):
    return {"table": table, "state": "failed", "notes": cause} | dict.fromkeys(COUNTS, 0)


class Pipeline:
    def __init__(self, project, api, deployed=True, flow="load-files", **keys):
        self.name, self.api, self.minutes, self.deployment = uuid.uuid4().hex, api, 0, None
        project.pipeline(name=self.name, **keys)
        self.flow = api.post("/flows/", json={"name": flow}).json()["id"]
        if deployed:
            self.deployment = api.post("/deployments/", json={"name": self.name, "flow_id": self.flow}).json()["id"]

    def run(self, state, *summaries, tags=(), local=False, message=None, starts=True, due=None):
        """Each is a minute after the one before."""
        self.minutes += 1
        at = str(due or START + dt.timedelta(minutes=self.minutes))
        given = {
            "flow_id": self.flow,
            "deployment_id": None if local else self.deployment,
            "tags": [*tags, pipeline_tag(self.name)] if local or not self.deployment else [*tags],
            "state": {"type": "SCHEDULED", "state_details": {"scheduled_time": at}},
        }
        id = self.api.post("/flow_runs/", json=given).json()["id"]
        if state != "SCHEDULED":
            for each in dict.fromkeys(["RUNNING", state] if starts else [state]):
                change = {"state": {"type": each, "message": message}, "force": True}
                self.api.post(f"/flow_runs/{id}/set_state", json=change)
        for rows in summaries:
            self.api.post("/artifacts/", json={"type": "table", "flow_run_id": id, "data": json.dumps(rows)})


@pytest.fixture
def api(prefect_api):
    return PrefectApi(prefect_api)


def status(project, pipeline, *flags):
    """The cells of its rows after the name, with each time as T, and the notes."""
    result = project.towpath("status", pipeline.name, *flags)
    assert result.status == 0, result.err
    table, _, notes = re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d UTC", "T", result.out).partition("\n\n")
    return [" | ".join(re.split(" {2,}", line.strip())[1:]) for line in table.splitlines()[1:]], notes


def test_each_table_has_a_row_and_a_failure_its_cause(project, api):
    pipeline = Pipeline(project, api)
    assert status(project, pipeline) == (["never | never | - | 0 | - | - | - | - | - | -"], "")
    view = {"table": "s.view", "state": "loaded", "notes": ""} | dict.fromkeys(COUNTS)
    pipeline.run("COMPLETED", [failed("", "An earlier attempt.")], [loaded("s.a", 1003), view], [{"own": 1}])
    assert status(project, pipeline) == (
        [
            "Completed | T | - | 0 | s.a | loaded | 1,003 | 1,003 | 0 | 0",
            "- | - | - | - | s.view | loaded | - | - | - | -",
        ],
        "",
    )
    pipeline.run("FAILED", [loaded("s.a", 2), failed("s.b", "It broke.\n\x1b[2JTwice.")], message="Flow run failed")
    assert status(project, pipeline) == (
        ["Failed | T | - | 0 | s.b | failed | - | - | - | -", "- | - | - | - | s.a | loaded | 2 | 2 | 0 | 0"],
        f"{pipeline.name}, T: It broke.  [2JTwice.\n",
    )
    pipeline.run("CRASHED", [loaded("s.a", 5)], message="It was killed.")  # on a retry of a success
    pipeline.run("CANCELLED", starts=False, due=dt.datetime.now(dt.UTC) + dt.timedelta(1))
    assert status(project, pipeline) == (
        ["Crashed | T | - | 0 | - | - | - | - | - | -"],
        f"{pipeline.name}, T: It was killed.\n",
    )


def test_a_trial_counts_only_without_a_deployment(project, api):
    deployed, undeployed = Pipeline(project, api), Pipeline(project, api, deployed=False)
    deployed.run("FAILED")
    deployed.run("COMPLETED", tags=[TRIAL])
    deployed.run("COMPLETED", tags=[TRIAL], local=True)
    assert status(project, deployed)[0][0].startswith("Failed | never |")
    deployed.run("COMPLETED", local=True)
    assert status(project, deployed)[0][0].startswith("Completed | T |")
    undeployed.run("COMPLETED", tags=[TRIAL])
    assert status(project, undeployed)[0][0].startswith("Completed (trial) | T (trial) | - | - |")
    namesake = Pipeline(project, api, flow="copy-query")
    namesake.run("COMPLETED")
    assert status(project, namesake)[0][0].startswith("never | never |")


def test_waiting_runs_and_messages_are_counted(project, api, aws):
    pipeline = Pipeline(project, api, flow="route-files")
    routes = [
        {
            "match": ".",
            "columns": ID_AND_TEXT,
            "destination": {"database": "warehouse", "table": "s.t", "mode": "append"},
        }
    ]
    content = {"flow": "route-files", "source": {"store": "uploads", "queue": "upload-events"}, "routes": routes}
    project.write(f"deployments/{pipeline.name}.yaml", json.dumps(content))
    for due in (None, None, dt.datetime.now(dt.UTC) + dt.timedelta(1)):
        pipeline.run("SCHEDULED", due=due)
    rows, notes = status(project, pipeline, "--blocks", "blocks.yaml")
    assert rows[0].startswith("never | never | - | 2 |") and "The depth of its queue is not known" in notes
    project.add_blocks(**(uploads := Uploads(aws)).blocks)
    uploads.purge()
    uploads.put("a.csv", "id,v\n")
    assert "holds about 1 message." in status(project, pipeline, "--blocks", "blocks.yaml")[1]


@pytest.mark.heavy
def test_requests_are_few_and_small_pages_hide_nothing(project, api, prefect_api):
    from prefect.settings import PREFECT_API_URL, temporary_settings

    rare, frequent, *others = (Pipeline(project, api) for _ in range(20))
    rare.run("COMPLETED", [loaded("s.rare", 7)])
    for each in others:
        each.run("COMPLETED")
    frequent.run("FAILED")
    for _ in range(3):
        frequent.run("COMPLETED", tags=[TRIAL])
        frequent.run("SCHEDULED")
    requests, limit = [], {}

    def proxy(request):
        requests.append(request.path)
        if request.path.endswith("/filter"):
            request.body = json.dumps(request.json | limit).encode()
        return forward_to_prefect(request, prefect_api)

    with answering(proxy) as url, temporary_settings({PREFECT_API_URL: f"{url}/api"}):
        whole = project.towpath("status").out
        assert len(requests) < 20
        limit["limit"] = 2
        assert project.towpath("status").out == whole
    assert "s.rare" in whole and re.search(rf"{frequent.name} +Failed +never +- +3 ", whole)
