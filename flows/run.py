"""What every flow does around its steps: knowing its date, trying again, and reporting."""

import datetime as dt
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from prefect import get_run_logger
from prefect.artifacts import create_table_artifact
from prefect.context import FlowRunContext

from towpath.config.pipelines import Pipeline
from towpath.errors import TowpathError, TransientError
from towpath.flows.hooks import tell_slack
from towpath.planning.queries import Occasion
from towpath.publishing.delivery import Origin
from towpath.summary import COUNTS, Outcome, RunFailedError, Summary, totals
from towpath.tasks.common import persisting, tell
from towpath.tasks.job import Adapters

FLOW: dict[str, Any] = {
    "flow_run_name": "{pipeline.name}",
    "on_failure": [tell_slack],
    "on_crashed": [tell_slack],
    "persist_result": False,
}


class Run:
    def __init__(self, pipeline: Pipeline, date: dt.date | None, full_refresh: bool) -> None:
        context = FlowRunContext.get()
        assert context and context.flow_run
        due = context.flow_run.expected_start_time
        self.is_scheduled = context.flow_run.auto_scheduled and date is None
        self.date = date or pipeline.date_at(due, scheduled=self.is_scheduled)
        self.origin = Origin(pipeline.name, str(context.flow_run.id), self.date, full_refresh)
        self.adapters = Adapters()
        self._outcomes: list[Outcome] = []
        self._errors: list[TowpathError] = []
        self.occasion = Occasion(
            self.date if date or self.is_scheduled else None,
            due if self.is_scheduled and pipeline.runs_within_a_day else None,
        )

    def settle(self, loads: Iterable[Callable[[], Outcome]] = ()) -> Summary:
        """Run each load to its end. One that fails holds back no other, and fails the run afterwards."""
        for load in loads:
            with self.noting_failure():
                self.note(persisting(load))
        summary = Summary(totals(self._outcomes), failed=bool(self._errors))
        _attach(summary, self._errors)
        if self._errors:
            raise RunFailedError(self._errors, summary)
        return summary

    @property
    def has_met_an_outage(self) -> bool:
        return any(isinstance(error, TransientError) for error in self._errors)

    def note(self, outcome: Outcome) -> None:
        self._outcomes.append(outcome)
        get_run_logger().info("%s", outcome)

    def fail(self, error: TowpathError) -> None:
        self._errors.append(error)
        get_run_logger().error("%s", error.in_full())

    @contextmanager
    def noting_failure(self) -> Iterator[None]:
        try:
            yield
        except TowpathError as error:
            self.fail(error)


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
