"""For which dates a run starts what comes after it. test_production.py has a live server act on that."""

import datetime as dt
import re
import uuid

import pytest

from towpath.config.deployments import PUBLISHED, resource_of


@pytest.fixture
def follower(deployment):
    trigger = {"type": "event", "posture": "Reactive", "expect": [PUBLISHED]}
    trigger["match"] = {"prefect.resource.id": resource_of("job")}
    automation = {"name": uuid.uuid4().hex, "trigger": trigger, "actions": [{"type": "do-nothing"}]}
    yield (path := f"/automations/{deployment.api.post('/automations/', json=automation).json()['id']}")
    deployment.api.delete(path)


@pytest.fixture
def started(deployment):
    """The dates that the deployment's runs have announced so far, by their logs on the server."""
    from prefect.logging.handlers import APILogWorker

    def dates():
        APILogWorker.drain_all()
        ours = {"deployments": {"id": {"any_": [deployment.id]}}}
        ids = [each["id"] for each in deployment.api.post("/flow_runs/filter", json=ours).json()]
        logs = deployment.api.post("/logs/filter", json={"logs": {"flow_run_id": {"any_": ids}}}).json()
        return re.findall(r"What comes after job is started for ([\d-]+)", "\n".join(each["message"] for each in logs))

    return dates


def test_what_was_published_during_a_pause_is_news_afterwards(project, deployment, follower, started):
    project.pipeline("append")
    project.land(a="1,a")
    counts = []
    for is_enabled in (False, True, True):
        deployment.api.patch(follower, json={"enabled": is_enabled})
        deployment.run()
        counts.append(len(started()))
    assert counts == [0, 1, 1]


def test_an_export_starts_nothing_until_it_is_made(project, deployment, follower, started):
    source = {"store": "landing", "path": "*.csv", "wait_for": "_SUCCESS"}
    project.pipeline(source=source, destination={"store": "landing", "path": "out/t.parquet"})
    project.land(a="1,a")
    assert (deployment.run(), started()) == ("Completed", [])
    project.write("landing/_SUCCESS", "")
    assert (deployment.run(), len(started())) == ("Completed", 1)


def test_a_run_that_does_the_work_of_late_runs_starts_their_followers(project, deployment, follower, started):
    project.pipeline("append", source={"store": "landing", "min_age": "0s"})
    project.land(a="1,a")
    deployment.run(id=deployment.overdue_runs(3)[0])
    first = dt.date.fromisoformat(started()[0])
    assert started() == [str(first + dt.timedelta(days)) for days in range(3)]
