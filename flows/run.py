"""What every flow does around its steps: knowing its date, keeping to its time, and reporting."""

import datetime as dt
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from prefect import get_run_logger
from prefect.artifacts import create_table_artifact
from prefect.context import FlowRunContext

from towpath.abandoning import if_abandoned
from towpath.config.files import AnyPipeline
from towpath.config.spans import span
from towpath.errors import DataError, TowpathError, TransientError, counted
from towpath.flows import server
from towpath.flows.hooks import tell_of_failure, tell_of_recovery, tell_of_rejects
from towpath.flows.overtime import within
from towpath.planning.queries import Occasion
from towpath.publishing.delivery import Origin
from towpath.publishing.history import last_loaded
from towpath.summary import COUNTS, Outcome, RunFailedError, Summary, totals
from towpath.tasks.common import persisting, tell
from towpath.tasks.job import Adapters
from towpath.tasks.jobs import loads_of

MOST_RESTARTS = 3  # Prefect would start an evicted run again for ever, without a word
_RESTARTED = (
    f"The run was stopped from outside {MOST_RESTARTS} times in a row, as when its pod outgrows its scratch disk "
    "and is evicted."
)
FLOW: dict[str, Any] = {
    "flow_run_name": "{pipeline.name}",
    "on_failure": [tell_of_failure],
    "on_crashed": [tell_of_failure],
    "on_completion": [tell_of_recovery, tell_of_rejects],
    "persist_result": False,
}


class Run:
    def __init__(self, pipeline: AnyPipeline, date: dt.date | None, full_refresh: bool) -> None:
        context = FlowRunContext.get()
        assert context and context.flow_run
        self._pipeline, self._flow_run = pipeline, context.flow_run
        self._outcomes: list[Outcome] = []
        self._errors: list[TowpathError] = []
        due = self._flow_run.expected_start_time
        self.is_deployed = self._flow_run.deployment_id is not None
        self.is_scheduled = self._flow_run.auto_scheduled and date is None
        self.date = date or pipeline.date_at(due, scheduled=self.is_scheduled)
        self.origin = Origin(
            pipeline.name, str(self._flow_run.id), self.date, full_refresh, is_scheduled=self._flow_run.auto_scheduled
        )
        self.adapters = Adapters()
        self.occasion = Occasion(
            self.date if date or self.is_scheduled else None,
            due if self.is_scheduled and pipeline.runs_within_a_day else None,
        )

    @contextmanager
    def working(self) -> Iterator[None]:
        if self.is_deployed and self.is_scheduled and not self._pipeline.uses_date:
            with suppress(TransientError):  # they would only find nothing new
                if dropped := server.cancel_overdue(self._flow_run):
                    tell(f"This run also does the work of {counted(dropped, 'late run')}.")
        if self._flow_run.run_count > MOST_RESTARTS and server.restarts(self._flow_run) >= MOST_RESTARTS:
            self.fail(DataError(_RESTARTED))
            self.summary()
        try:
            with self.noting_failure(), if_abandoned(self._announce), within(self._pipeline.timeout):
                yield
        except Exception:
            self._announce()  # since no later run will find these rows new
            raise

    def settle(self, loads: Iterable[Callable[[], Outcome]]) -> None:
        """Run each load to its end. One that fails holds back no other, and fails the run afterwards."""
        for load in loads:
            with self.noting_failure():
                self.note(persisting(load))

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

    @property
    def has_met_an_outage(self) -> bool:
        return any(isinstance(error, TransientError) for error in self._errors)

    def summary(self) -> Summary:
        """Raises RunFailedError if anything failed."""
        if not (self._announce() or self._errors) and self._pipeline.expect_every:
            with self.noting_failure():
                persisting(partial(self._expect_news, self._pipeline.expect_every))
        summary = Summary(totals(self._outcomes), failed=bool(self._errors))
        _attach(summary, self._errors)
        if self._errors:
            raise RunFailedError(self._errors, summary)
        return summary

    def _announce(self) -> bool:
        """Whether anything was published."""
        dates = {each.date or self.date for each in self._outcomes if each.state == "loaded"}
        with self.noting_failure():
            for date in sorted(dates):
                persisting(partial(server.announce, self._pipeline.name, date, self.origin.run_id))
        return bool(dates)

    def _expect_news(self, every: str) -> None:
        times = [time for load in loads_of(self._pipeline, self.origin, self.adapters) if (time := last_loaded(load))]
        if not times and self.is_deployed:
            found = server.ask("/deployments/filter", deployments={"id": {"any_": [str(self._flow_run.deployment_id)]}})
            times = [dt.datetime.fromisoformat(each["created"]) for each in found]
        if times and dt.datetime.now(dt.UTC) - max(times) > span(every):
            raise DataError(
                f"Nothing new has come since {max(times).astimezone(dt.UTC):%Y-%m-%d %H:%M} UTC, "
                f"but `expect_every` is {every}. Check whatever sends the data."
            )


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
