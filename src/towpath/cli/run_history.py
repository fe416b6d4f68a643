"""Read the history of many pipelines' runs from the Prefect server, in a few requests for them all."""

import datetime as dt
import json
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from towpath.config.deployments import TRIAL, pipeline_tag
from towpath.config.files import AnyPipeline

Json = dict[str, Any]
_BEGUN = ["RUNNING", "COMPLETED", "FAILED", "CRASHED", "CANCELLING", "CANCELLED"]


def started(run: Json) -> dt.datetime:
    """Return when the run started or, if it crashed before it could start, when it was due."""
    return dt.datetime.fromisoformat(run["start_time"] or run["expected_start_time"])


class RunHistory:
    """Holds the pipelines' latest runs. Every mapping has the pipelines' names as its keys."""

    def __init__(self, client: Any, pipelines: Sequence[AnyPipeline]) -> None:
        self._client = client
        wanted = {(each.flow, each.name) for each in pipelines}
        flows = self._every("flows", flows={"name": {"any_": sorted({flow for flow, _ in wanted})}})
        flow_names = {each["id"]: each["name"] for each in flows}
        self._deployments = {
            each["id"]: each["name"]
            for each in self._every("deployments", deployments={"name": {"any_": [name for _, name in wanted]}})
            if (flow_names.get(each["flow_id"]), each["name"]) in wanted
        }
        self.deployed = set(self._deployments.values())
        self.last = self._latest([each.name for each in pipelines], _BEGUN)
        succeeded = {name: run for name, run in self.last.items() if run["state_type"] == "COMPLETED"}
        self.last_success = succeeded | self._latest(self.last.keys() - succeeded.keys(), ["COMPLETED"])

    def summaries(self) -> dict[str, list[Json]]:
        """Return the rows of each last run's summary. A retried run has several summaries, and the latest counts."""
        names = {run["id"]: name for name, run in self.last.items()}
        if not names:
            return {}
        found = self._every("artifacts", artifacts={"flow_run_id": {"any_": list(names)}, "type": {"any_": ["table"]}})
        summaries = {}
        for artifact in sorted(found, key=lambda each: dt.datetime.fromisoformat(each["created"])):
            rows = json.loads(artifact["data"]) if isinstance(artifact["data"], str) else artifact["data"]
            # A Python filter may attach tables of its own.
            if isinstance(rows, list) and all(isinstance(row, dict) and {"table", "state"} <= set(row) for row in rows):
                summaries[names[artifact["flow_run_id"]]] = rows
        return summaries

    def waiting(self) -> Mapping[str, int]:
        """Count the runs of each deployment that are due and have not started."""

        def due(ids: Collection[str]) -> Json:
            return {
                "deployment_id": {"any_": list(ids)},
                "state": {"type": {"any_": ["SCHEDULED", "PENDING"]}},
                "expected_start_time": {"before_": now},
            }

        now = dt.datetime.now(dt.UTC).isoformat()
        if not self._deployments or not (total := self._ask("flow_runs/count", flow_runs=due(self._deployments))):
            return Counter()
        if len(page := self._ask("flow_runs/filter", flow_runs=due(self._deployments))) >= total:
            return Counter(self._deployments[run["deployment_id"]] for run in page)
        # After an outage thousands may wait, and counting them is quicker than reading them.
        return {name: self._ask("flow_runs/count", flow_runs=due([id])) for id, name in self._deployments.items()}

    def _latest(self, names: Collection[str], states: Sequence[str]) -> dict[str, Json]:
        """Return each pipeline's latest run in these states, whether its deployment or `towpath run` started it."""
        state = {"state": {"type": {"any_": states}}}
        of_deployments = self._latest_by(
            {id: name for id, name in self._deployments.items() if name in names},
            lambda ids: state | {"deployment_id": {"any_": ids}},
        )
        local = self._latest_by(
            {pipeline_tag(name): name for name in names},
            lambda tags: state | {"deployment_id": {"is_null_": True}, "tags": {"any_": tags}},
        )
        return dict(sorted([*of_deployments.items(), *local.items()], key=lambda each: started(each[1])))

    def _latest_by(self, marks: Mapping[str, str], filter_for: Callable[[list[str]], Json]) -> dict[str, Json]:
        """Return each pipeline's latest run. `marks` maps deployment ids or tags to pipeline names.

        Each request leaves out the pipelines that are already found, so a frequent one cannot bury a rare one.
        """
        found: dict[str, Json] = {}
        offset = 0
        while missing := [mark for mark, name in marks.items() if name not in found]:
            page = self._ask("flow_runs/filter", flow_runs=filter_for(missing), sort="START_TIME_DESC", offset=offset)
            if not page:
                break
            before = len(found)
            for run in page:
                for name in (marks[mark] for mark in (run["deployment_id"], *run["tags"]) if mark in marks):
                    if self._counts(run, name):
                        found.setdefault(name, run)
            offset = 0 if len(found) > before else offset + len(page)
        return found

    def _counts(self, run: Json, name: str) -> bool:
        if TRIAL in run["tags"] and name in self.deployed:
            return False
        # A run that was cancelled while it waited did nothing.
        return run["run_count"] > 0 or not run["state_type"].startswith("CANCEL")

    def _every(self, things: str, **filters: Json) -> Iterator[Json]:
        """Yield the results from every page. The server chooses the size of a page."""
        offset = 0
        while page := self._ask(f"{things}/filter", offset=offset, **filters):
            yield from page
            offset += len(page)

    def _ask(self, path: str, **body: object) -> Any:
        return self._client.request("POST", f"/{path}", json=body).json()
