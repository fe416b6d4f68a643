"""What every flow does around its steps: knowing its date, trying again, and reporting."""

import datetime as dt
import logging
import time
from collections.abc import Callable, Iterable
from typing import Any

from prefect import get_run_logger
from prefect.artifacts import create_table_artifact
from prefect.context import FlowRunContext

from towpath.config.pipelines import Pipeline
from towpath.errors import StalePlanError, TowpathError, TransientError
from towpath.flows.hooks import tell_slack
from towpath.summary import COUNTS, Outcome, RunFailedError, Summary
from towpath.tasks.common import tell

FLOW: dict[str, Any] = {
    "flow_run_name": "{pipeline.name}",
    "on_failure": [tell_slack],
    "on_crashed": [tell_slack],
    "persist_result": False,
}
BACK_OFF_SECONDS = (1, 4, 15)
MOST_PLANS = 10


class Run:
    def __init__(self, pipeline: Pipeline, date: dt.date | None) -> None:
        context = FlowRunContext.get()
        assert context and context.flow_run
        self.id = str(context.flow_run.id)
        self.is_scheduled = context.flow_run.auto_scheduled and date is None
        self.due = context.flow_run.expected_start_time
        self.date = date or pipeline.date_at(self.due, scheduled=self.is_scheduled)

    def settle(self, loads: Iterable[Callable[[], Outcome]]) -> Summary:
        """Run each load to its end. One that fails holds back no other, and fails the run afterwards."""
        outcomes, errors = [], []
        for load in loads:
            try:
                outcomes.append(_persisting(load))
                get_run_logger().info("%s", outcomes[-1])
            except TowpathError as error:
                errors.append(error)
                get_run_logger().error("%s", error.in_full())
        summary = Summary(tuple(outcomes), failed=bool(errors))
        _attach(summary, errors)
        if errors:
            raise RunFailedError(errors, summary)
        return summary


def _persisting(load: Callable[[], Outcome]) -> Outcome:
    """Every try starts from a fresh plan, which also finds out whether a commit whose reply was lost went through."""
    delays, plans = iter(BACK_OFF_SECONDS), 1
    while True:
        try:
            return load()
        except StalePlanError as error:
            if (plans := plans + 1) > MOST_PLANS:
                raise
            tell(f"{error} Planning again.")
        except TransientError as error:
            if (delay := next(delays, None)) is None:
                raise
            tell(f"{error} Trying again in {delay} s.", logging.WARNING)
            time.sleep(delay)


def _attach(summary: Summary, errors: list[TowpathError]) -> None:
    """A table, not Markdown, so that file and column names stay text."""
    rows: list[dict[str, Any]] = [
        {"table": each.table, "state": each.state}
        | {count: getattr(each, count) for count in COUNTS}
        | {"notes": " ".join(each.notes)}
        for each in summary.outcomes
    ]
    rows += [{"table": "", "state": "failed"} | dict.fromkeys(COUNTS, 0) | {"notes": str(error)} for error in errors]
    try:
        create_table_artifact(rows, description="Run summary")
    except Exception as error:  # the load stands whether or not Prefect hears of it
        tell(f"The summary could not be saved to Prefect ({type(error).__name__}).", logging.WARNING)
