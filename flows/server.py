"""What a run asks of the Prefect server, and tells it."""

import datetime as dt
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from typing import Any

import httpx
from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import FlowRun
from prefect.states import Cancelled

from towpath.config.deployments import PUBLISHED, resource_of
from towpath.errors import TransientError


@contextmanager
def _client(doing: str) -> Iterator[Any]:
    try:
        with get_client(sync_client=True) as client:
            yield client
    except httpx.HTTPError as error:
        raise TransientError(f"{doing} failed: the Prefect API did not answer ({type(error).__name__}).") from None


def ask(path: str, **body: Any) -> Any:
    with _client("Asking Prefect") as client:
        return client.request("POST", path, json=body).json()


def send_event(name: str, resource: str, key: str, tags: Sequence[str] = (), **payload: str) -> None:
    """At once, where Prefect's own way would drop it in an outage. With the same `key` it is the same event."""
    event = {
        "id": str(uuid.uuid5(uuid.NAMESPACE_URL, f"{name}/{key}")),
        "occurred": dt.datetime.now(dt.UTC).isoformat(),
        "event": name,
        "resource": {"prefect.resource.id": resource},
        "related": [{"prefect.resource.id": f"prefect.tag.{tag}", "prefect.resource.role": "tag"} for tag in tags],
        "payload": payload,
    }
    with _client("Telling Prefect what was published") as client:
        client.request("POST", "/events", json=[event])


def announce(pipeline: str, date: dt.date, attempt: str) -> None:
    """Starts the pipelines that come `after`."""
    send_event(PUBLISHED, resource_of(pipeline), f"{attempt}/{date}", date=str(date))


def cancel_overdue(flow_run: FlowRun) -> int:
    """The deployment's other scheduled runs that are due by now. Those that people or triggers started stay."""
    waiting = {
        "deployment_id": {"any_": [str(flow_run.deployment_id)]},
        "state": {"name": {"any_": ["Scheduled", "Late", "AwaitingConcurrencySlot"]}},
        "expected_start_time": {"before_": dt.datetime.now(dt.UTC).isoformat()},
    }
    found = ask("/flow_runs/filter", flow_runs=waiting, sort="EXPECTED_START_TIME_DESC")
    overdue = [each["id"] for each in found if each["auto_scheduled"] and not each["run_count"]]
    with _client("Dropping late runs") as client:
        for id in overdue:
            client.set_flow_run_state(id, Cancelled(name="Superseded", message="Another run did this one's work."))
    return len(overdue)


def state_before(flow_run: FlowRun) -> str | None:
    """The type of the state in which the deployment's previous run ended."""
    ended = {
        "deployment_id": {"any_": [str(flow_run.deployment_id)]},
        "id": {"not_any_": [str(flow_run.id)]},
        "state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}},
    }
    return next(
        (each["state_type"] for each in ask("/flow_runs/filter", flow_runs=ended, sort="START_TIME_DESC", limit=1)),
        None,
    )


def restarts(flow_run: FlowRun) -> int:
    """How often the run has been started anew without having ended."""
    with _client("Asking Prefect") as client:
        states = client.request("GET", "/flow_run_states/", params={"flow_run_id": str(flow_run.id)}).json()
    latest = [each["type"] for each in sorted(states, key=lambda each: each["timestamp"], reverse=True)]
    return list(takewhile(("RUNNING", "PENDING", "SCHEDULED").__contains__, latest)).count("RUNNING") - 1
