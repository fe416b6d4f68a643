"""A deployment whose runs are created on the server and then run in this process, as a worker would."""

import datetime as dt
import uuid
from pkgutil import resolve_name

from support.web import PrefectApi
from towpath.config.files import entrypoint, read_pipeline


class Deployment:
    def __init__(self, project, api):
        self.project, self.api = project, PrefectApi(api)
        flow = self.api.post("/flows/", json={"name": "load-files"}).json()["id"]
        given = {"name": uuid.uuid4().hex, "flow_id": flow, "concurrency_limit": 1, "tags": ["alert:alerts"]}
        self.id = self.api.post("/deployments/", json=given).json()["id"]

    def create_run(self, states=()):
        id = self.api.post(f"/deployments/{self.id}/create_flow_run", json={}).json()["id"]
        for state in states:
            self.api.post(f"/flow_runs/{id}/set_state", json={"state": {"type": state}, "force": True})
        return id

    def deploy(self):
        pipeline = read_pipeline(self.project.folder / "deployments/job.yaml")
        self.api.patch(f"/deployments/{self.id}", json={"parameters": {"pipeline": pipeline.model_dump(mode="json")}})
        return pipeline

    def overdue_runs(self, days):
        """One for each of the latest midnights, oldest first."""
        self.deploy()
        daily = {"schedule": {"cron": "0 0 * * *"}, "active": True}
        self.api.post(f"/deployments/{self.id}/schedules", json=[daily])
        since = str(dt.datetime.now(dt.UTC) - dt.timedelta(days))
        self.api.post(
            f"/deployments/{self.id}/schedule", json={"start_time": since, "min_runs": days, "max_runs": days}
        )
        ours = {"flow_runs": {"deployment_id": {"any_": [self.id]}}, "sort": "EXPECTED_START_TIME_ASC"}
        return [each["id"] for each in self.api.post("/flow_runs/filter", json=ours).json()]

    def run(self, states=(), id=None):
        from prefect.client.schemas.objects import FlowRun
        from prefect.flow_engine import run_flow

        pipeline = self.deploy()
        flow_run = FlowRun.model_validate(self.api.get(f"/flow_runs/{id or self.create_run(states)}").json())
        return run_flow(resolve_name(entrypoint(pipeline)), flow_run, {"pipeline": pipeline}, return_type="state").name

    def retry(self, id):
        self.api.post(f"/flow_runs/{id}/set_state", json={"state": {"type": "SCHEDULED"}, "force": True})
        return self.run(id=id)
