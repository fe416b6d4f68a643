"""The state hook that tells Slack of a failure or a crash."""

import datetime as dt
import logging
from typing import Any

from prefect.client.schemas.objects import FlowRun, State
from prefect.logging.loggers import flow_run_logger
from prefect.settings import get_current_settings
from pydantic import BaseModel, ValidationError

from towpath.blocks import resolve
from towpath.config.base import complaints
from towpath.config.build_models import BuildModels
from towpath.config.destinations import TableDestination
from towpath.config.files import FLOWS, AnyPipeline
from towpath.config.route_files import RouteFiles
from towpath.errors import TowpathError, listed
from towpath.publishing.delivery import Origin
from towpath.slack import Alert, send
from towpath.summary import RunFailedError
from towpath.tasks.job import Adapters, Job


def tell_slack(flow: Any, flow_run: FlowRun, state: State[Any]) -> None:
    """Never raises. The parameters may be the very thing that is wrong, so nothing is assumed of them."""
    given = flow_run.parameters.get("pipeline")
    given = given.model_dump() if isinstance(given, BaseModel) else given if isinstance(given, dict) else {}
    if given.get("alert") in (None, "none"):
        return
    try:
        send(resolve.slack(given["alert"]), _alert(flow.name, given, flow_run, state))
    except Exception as error:
        why = str(error) if isinstance(error, TowpathError) else type(error).__name__
        flow_run_logger(flow_run, flow).log(logging.ERROR, "Slack was not told: %s", why, extra={"for_terminal": True})


def _alert(flow: str, given: dict[str, Any], flow_run: FlowRun, state: State[Any]) -> Alert:
    title = f"{given.get('name', flow_run.name)} {'crashed' if state.is_crashed() else 'failed'}"
    settings = get_current_settings()
    link = f"{settings.ui_url}/runs/flow-run/{flow_run.id}" if settings.ui_url else None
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
        cause = "It ran out of time."
    else:
        cause = f"An unexpected {type(error).__name__}. The run's log has the details."
    return Alert(title, cause, _effect(pipeline, date, flow_run, error), link)


def _effect(pipeline: AnyPipeline, date: dt.date | None, flow_run: FlowRun, error: object) -> str:
    if isinstance(pipeline, RouteFiles):
        changed = error.summary.changed if isinstance(error, RunFailedError) else ""
        return (
            f"{changed and f'Other files were loaded into {changed}. '}Files that are not loaded wait for the next run."
        )
    if isinstance(pipeline, BuildModels):
        changed = error.summary.changed if isinstance(error, RunFailedError) else ""
        return f"{changed and f'This run did publish {changed}. '}Each table is either as it was or fully built."
    scheduled, adapters = flow_run.auto_scheduled and date is None, Adapters()
    jobs = [
        Job(pipeline, pipeline.timezone, Origin(pipeline.name, str(flow_run.id), day), adapters, filling)
        for day in pipeline.days(date or pipeline.date_at(flow_run.expected_start_time, scheduled=scheduled), scheduled)
        for filling in pipeline.fillings
    ]
    names = listed(dict.fromkeys(map(str, jobs)))
    if isinstance(error, RunFailedError) and not error.in_doubt:
        changed = error.summary.changed
    elif not isinstance(pipeline.destination, TableDestination):
        return f"{names} is either as it was or wholly new."
    else:
        try:
            changed = listed({str(job) for job in jobs if job.load.read_record(()).own})
        except TowpathError:
            return f"{names} could not be reached. It is either as it was or fully loaded."
    return f"This run did publish to {changed}, in full." if changed else f"{names} was not changed."
