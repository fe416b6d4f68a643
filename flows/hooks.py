"""The state hooks. A deployment that keeps failing sends one message, a reminder now and then, and one on recovery."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from prefect.client.schemas.objects import FlowRun, State
from prefect.logging.loggers import flow_run_logger
from prefect.variables import Variable
from pydantic import BaseModel

from towpath.blocks import resolve
from towpath.config.automations import HANDLED, crash_automation
from towpath.config.deployments import alert_tag
from towpath.errors import TowpathError, counted
from towpath.flows import server
from towpath.flows.alerts import alert_for, link_to
from towpath.slack import Alert, send
from towpath.summary import Summary

REMINDER_SECONDS = 6 * 3_600


def _pipeline_of(flow_run: FlowRun) -> dict[str, Any]:
    """Empty if nobody is to be told. The parameters may be the very thing that is wrong, so nothing is assumed."""
    given = flow_run.parameters.get("pipeline")
    given = given.model_dump() if isinstance(given, BaseModel) else given if isinstance(given, dict) else {}
    return {} if given.get("alert") in (None, "none") else given


@contextmanager
def _never_raising(flow: Any, flow_run: FlowRun) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        why = str(error) if isinstance(error, TowpathError) else type(error).__name__
        flow_run_logger(flow_run, flow).log(logging.ERROR, "Slack was not told: %s", why, extra={"for_terminal": True})


class _Streak:
    """A deployment's failures since it last succeeded. If Prefect cannot say, Slack is told all the same."""

    def __init__(self, flow_run: FlowRun) -> None:
        self._name = flow_run.deployment_id and f"towpath-failing-{flow_run.deployment_id}"
        saved: Any = {}
        with suppress(Exception):
            saved = (self._name and Variable.get(self._name)) or {}
        self.failures, self.told_at = saved.get("failures", 0), saved.get("told_at", 0)

    def save(self) -> None:
        with suppress(Exception):
            if self._name and self.failures:
                Variable.set(self._name, {"failures": self.failures, "told_at": self.told_at}, overwrite=True)
            elif self._name:
                Variable.unset(self._name)


def tell_of_failure(flow: Any, flow_run: FlowRun, state: State[Any]) -> None:
    if not (given := _pipeline_of(flow_run)) or (
        state.is_crashed() and _is_left_to_the_server(flow_run, given["alert"])
    ):
        return
    streak = _Streak(flow_run)
    streak.failures += 1
    with _never_raising(flow, flow_run):
        if time.time() - streak.told_at > REMINDER_SECONDS:
            alert = alert_for(flow.name, given, flow_run, state)
            again = f", {streak.failures:,} times in a row" * (streak.failures > 1)
            send(resolve.slack(given["alert"]), replace(alert, title=alert.title + again))
            streak.told_at = time.time()
        with suppress(TowpathError):  # without it, the server speaks up too
            attempt = f"{flow_run.id}/{flow_run.run_count}"
            server.send_event(HANDLED, f"prefect.flow-run.{flow_run.id}", attempt, flow_run.tags)
    streak.save()


def _is_left_to_the_server(flow_run: FlowRun, block: str) -> bool:
    """Many crashes run no hook, so where there is an automation it tells of them all."""
    with suppress(TowpathError):
        named = {"name": {"any_": [crash_automation(block)]}}
        return alert_tag(block) in flow_run.tags and any(
            each["enabled"] for each in server.ask("/automations/filter", automations=named)
        )
    return False


def tell_of_recovery(flow: Any, flow_run: FlowRun, state: State[Any]) -> None:
    if not (flow_run.deployment_id and (given := _pipeline_of(flow_run))):
        return
    with _never_raising(flow, flow_run):
        streak = _Streak(flow_run)
        if streak.failures or server.state_before(flow_run) == "CRASHED":
            cause = f"It has succeeded after {counted(streak.failures, 'failure') if streak.failures else 'a crash'}."
            send(
                resolve.slack(given["alert"]),
                Alert(f"{given['name']} has recovered", cause, "", link_to(flow_run), "good"),
            )
            streak.failures = 0
            streak.save()


def tell_of_rejects(flow: Any, flow_run: FlowRun, state: State[Any]) -> None:
    summary = getattr(state.data, "result", state.data)
    if isinstance(summary, Summary) and summary.rejects and (given := _pipeline_of(flow_run)):
        with _never_raising(flow, flow_run):
            title = f"{given['name']} succeeded, with bad rows"
            send(resolve.slack(given["alert"]), Alert(title, summary.rejects, "", link_to(flow_run), "warning"))
