"""What Slack is told of a run that failed or crashed."""

import contextvars
import datetime as dt
import threading
from contextlib import suppress
from typing import Any

from prefect.client.schemas.objects import FlowRun, State
from prefect.settings import get_current_settings
from pydantic import ValidationError

from towpath.config.base import complaints
from towpath.config.build_models import BuildModels
from towpath.config.destinations import TableDestination
from towpath.config.files import FLOWS, AnyPipeline
from towpath.config.route_files import RouteFiles
from towpath.errors import TowpathError, listed
from towpath.publishing.delivery import Origin
from towpath.slack import Alert
from towpath.summary import RunFailedError
from towpath.tasks.job import Adapters, Job
from towpath.tasks.jobs import jobs_of

_LOOK_SECONDS = 2


def link_to(flow_run: FlowRun) -> str | None:
    ui = get_current_settings().ui_url
    return f"{ui}/runs/flow-run/{flow_run.id}" if ui else None


def alert_for(flow: str, given: dict[str, Any], flow_run: FlowRun, state: State[Any]) -> Alert:
    title = f"{given.get('name', flow_run.name)} {'crashed' if state.is_crashed() else 'failed'}"
    link = link_to(flow_run)
    try:
        pipeline = FLOWS[flow].model_validate(given)
        chosen = flow_run.parameters.get("date")
        date = dt.date.fromisoformat(str(chosen)) if chosen else None
    except ValueError as fault:
        what = complaints(fault) if isinstance(fault, ValidationError) else "date: is not a date"
        return Alert(title, f"Its parameters are wrong. {what}", "No table was changed.", link)
    error = getattr(state.data, "result", state.data)
    # Only our own messages are known to quote no cell. A driver's or a filter's may.
    if isinstance(error, TowpathError):
        cause = str(error)
    elif state.is_crashed():
        cause = "Its process was stopped or killed, as happens when it runs out of memory."
    elif state.name == "TimedOut":
        cause = f"It ran past its `timeout` of {pipeline.timeout}."
    else:
        cause = f"An unexpected {type(error).__name__}. The run's log has the details."
    rejects = error.summary.rejects if isinstance(error, RunFailedError) else ""
    return Alert(title, cause, f"{_effect(pipeline, date, flow_run, error)} {rejects}".rstrip(), link)


def _effect(pipeline: AnyPipeline, date: dt.date | None, flow_run: FlowRun, error: object) -> str:
    changed = error.summary.changed if isinstance(error, RunFailedError) else ""
    if isinstance(pipeline, RouteFiles):
        return (
            f"{changed and f'Other files were loaded into {changed}. '}Files that are not loaded wait for the next run."
        )
    if isinstance(pipeline, BuildModels):
        return (
            f"{changed and f'This run did publish {changed}. '}Unless said above, a table is as it was or fully built."
        )
    scheduled = flow_run.auto_scheduled and date is None
    date = date or pipeline.date_at(flow_run.expected_start_time, scheduled=scheduled)
    jobs = jobs_of(pipeline, Origin(pipeline.name, str(flow_run.id), date), Adapters(), scheduled=scheduled)
    names = listed(dict.fromkeys(map(str, jobs)))
    if not isinstance(error, RunFailedError) or error.in_doubt:
        if not isinstance(pipeline.destination, TableDestination):
            return f"{names} is either as it was or wholly new."
        if (published := _published(jobs)) is None:
            return f"{names} could not be reached. It is either as it was or fully loaded."
        changed = listed(published)
        if not changed and jobs[0].adapters.database(pipeline.destination.database).dialect == "bigquery":
            return f"{names} is either as it was or fully loaded, since a BigQuery job can outlast its run."
    return f"This run did publish to {changed}, in full." if changed else f"{names} was not changed."


def _published(jobs: list[Job]) -> set[str] | None:
    """None if that cannot be found out soon, as when the lock that held up the run holds this up too."""
    found: list[set[str]] = []

    def look() -> None:
        with suppress(TowpathError):
            found.append({str(job) for job in jobs if job.load.read_record(()).own})

    (thread := threading.Thread(target=contextvars.copy_context().run, args=[look], daemon=True)).start()
    thread.join(_LOOK_SECONDS)
    return next(iter(found), None)
