"""What a run asks of the Prefect server, and tells it."""

import datetime as dt
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from typing import Any
from urllib.parse import urlsplit

from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import FlowRun, State
from prefect.settings import get_current_settings
from prefect.states import Cancelled
from prefect.variables import Variable

from towpath.blocks.api_errors import prefect_errors
from towpath.config.tags import TRIAL

_PAGE = 200


@contextmanager
def _client(doing: str) -> Iterator[Any]:
    with prefect_errors(doing), get_client(sync_client=True) as client:
        yield client


def link_to(flow_run: FlowRun) -> str | None:
    ui = get_current_settings().ui_url
    return f"{ui}/runs/flow-run/{flow_run.id}" if ui else None


def request(method: str, path: str, body: Any = None) -> Any:
    with _client("Asking Prefect") as client:
        reply = client.request(method, path, json=body)
    return reply.json() if reply.content else None


def ask(path: str, **body: Any) -> Any:
    return request("POST", path, body)


def deployment_of(flow_run: FlowRun, flow: str, name: str) -> dict[str, Any] | None:
    """The one that the run came from, or else the one that has this name."""
    which = {"id": {"any_": [str(flow_run.deployment_id)]}} if flow_run.deployment_id else {"name": {"any_": [name]}}
    return next(iter(ask("/deployments/filter", flows={"name": {"any_": [flow]}}, deployments=which)), None)


def read_variable(name: str) -> Any:
    return next((each["value"] for each in ask("/variables/filter", variables={"name": {"any_": [name]}})), None)


def save_variable(name: str, value: Any) -> None:
    with _client("Saving a variable in Prefect"):
        # Without `_sync`, a hook that runs under a user's event loop would get a coroutine.
        Variable.set(name, value, overwrite=True, _sync=True)  # type: ignore[call-arg]


def automations(*names: str) -> list[dict[str, Any]]:
    """Those with these names, or else all."""
    found: list[dict[str, Any]] = []
    which = {"name": {"any_": names}} if names else None
    while page := ask("/automations/filter", automations=which, sort="CREATED_DESC", offset=len(found), limit=_PAGE):
        found += page
        if len(page) < _PAGE:
            break
    return found


def firings(automations: Sequence[dict[str, Any]], since: dt.datetime) -> Iterator[dict[str, Any]]:
    """The event that the server has kept of each."""
    which = {
        "occurred": {"since": since.isoformat()},
        "event": {"name": ["prefect.automation.triggered"]},
        "resource": {"id": [f"prefect.automation.{each['id']}" for each in automations]},
    }
    page = ask("/events/filter", filter=which)
    while True:
        yield from page["events"]
        if not page["next_page"]:
            return
        page = request("GET", f"/events/filter/next?{urlsplit(page['next_page']).query}")


def rearm(automation: dict[str, Any]) -> None:
    """With a new id its trigger forgets that it has fired, and so no longer holds back the next event."""
    trigger = {name: value for name, value in automation["trigger"].items() if name != "id"}
    kept = {name: automation[name] for name in ("name", "description", "enabled", "actions")}
    request("PUT", f"/automations/{automation['id']}", kept | {"trigger": trigger})


def set_state(flow_run_id: str, state: State[Any]) -> None:
    with _client("Changing a run's state") as client:
        client.set_flow_run_state(flow_run_id, state)


def send_event(name: str, resource: str, key: str, tags: Sequence[str] = (), **payload: str) -> None:
    """At once, where Prefect's own way would drop it in an outage. With the same `key` it is the same event."""
    event = {
        "id": str(uuid.uuid5(uuid.NAMESPACE_URL, f"{name}/{key}")),
        "occurred": dt.datetime.now(dt.UTC).isoformat(),
        "event": name,
        "resource": {"prefect.resource.id": resource, "prefect.resource.name": resource},
        "related": [{"prefect.resource.id": f"prefect.tag.{tag}", "prefect.resource.role": "tag"} for tag in tags],
        "payload": payload,
    }
    with _client("Sending Prefect an event") as client:
        client.request("POST", "/events", json=[event])


def cancel_overdue(flow_run: FlowRun) -> list[dt.datetime]:
    """Cancels the deployment's other scheduled runs that are due by now, and gives the times when they were due."""
    waiting = {
        "deployment_id": {"any_": [str(flow_run.deployment_id)]},
        "state": {"name": {"any_": ["Scheduled", "Late", "AwaitingConcurrencySlot"]}},
        "expected_start_time": {"before_": dt.datetime.now(dt.UTC).isoformat()},
    }
    found = ask("/flow_runs/filter", flow_runs=waiting, sort="EXPECTED_START_TIME_DESC")
    overdue = [each for each in found if each["auto_scheduled"] and not each["run_count"]]
    for each in overdue:
        set_state(each["id"], Cancelled(name="Superseded", message="Another run did this one's work."))
    return [dt.datetime.fromisoformat(each["expected_start_time"]) for each in overdue]


def other_runs(flow_run: FlowRun, deployment_id: str) -> list[dict[str, Any]]:
    """The deployment's latest runs that have started and are no trials."""
    which = {
        "deployment_id": {"any_": [deployment_id]},
        "id": {"not_any_": [str(flow_run.id)]},
        "start_time": {"is_null_": False},
    }
    return [
        each
        for each in ask("/flow_runs/filter", flow_runs=which, sort="START_TIME_DESC", limit=20)
        if TRIAL not in each["tags"]
    ]


def restarts(flow_run: FlowRun) -> int:
    """How often the run has been started anew without having ended."""
    with _client("Asking Prefect") as client:
        states = client.request("GET", "/flow_run_states/", params={"flow_run_id": str(flow_run.id)}).json()
    latest = [each["type"] for each in sorted(states, key=lambda each: each["timestamp"], reverse=True)]
    return list(takewhile(("RUNNING", "PENDING", "SCHEDULED").__contains__, latest)).count("RUNNING") - 1
