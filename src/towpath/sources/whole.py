"""What is the same in sources that are read as one stream, such as a query or a tab."""

import datetime as dt
import re
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from towpath.core import Checkpoint, Loaded, LoadState, Plan
from towpath.core.identity import digest, is_vacated
from towpath.sources.base import Source
from towpath.sources.files.changes import refuse_losses
from towpath.sources.inputs import LoadInputs, Query, load_inputs
from towpath.writing.destination import Writer
from towpath.writing.history import was_loaded_by_an_earlier_attempt

_URI = re.compile(r"query:(?:(?P<source>.*)#)?(?P<selection>[0-9a-f]{32})(?:@(?P<mark>.*))?", re.DOTALL)


class WholeSource(Source):
    """The load state knows it as query:SOURCE#SELECTION, and an appended date as that with @MARK after it."""

    saved = ""  # the position that the last load left, as the latest plan found it

    @property
    @abstractmethod
    def label(self) -> str:
        """What messages call it. It is also the plan's one unit of work."""

    @property
    @abstractmethod
    def query(self) -> Query: ...

    @cached_property
    def inputs(self) -> LoadInputs:
        return load_inputs(self.steps, self.filters, self.run.date, self.query)

    @cached_property
    def _marks(self) -> list[str]:
        """What an append is for, so that a repeat adds nothing. The first mark decides.

        A run that is due at a time of day marks its date too, so that a backfill passes over that day.
        """
        run = self.run
        if self.destination.options.mode != "append":
            return []
        marks = [run.due.astimezone(dt.UTC).isoformat()] if run.due else []
        if run.is_for_date:
            marks.append(run.date.isoformat())
        return marks or [f"run {run.load_id(self.destination.name)}"]

    def plan(self) -> Plan:
        destination, table, mark = self.destination, self.destination.as_table, next(iter(self._marks), None)
        refreshing = self.run.full_refresh and destination.options.mode != "replace"
        like = "" if destination.clears else f"query:%@{mark}" if mark else "query:%"
        self.state = state = destination.state(None if refreshing else (), like)
        self.saved = ""
        if state.own:
            return Plan(state, outcome=state.own)
        if refreshing:
            self._refuse_losses(state)
        if table and state.table and state.version and not destination.clears:
            if mark and was_loaded_by_an_earlier_attempt(table):
                return Plan(state, outcome=table.nothing_new(["Already appended by an earlier attempt of this run."]))
            latest = max(self._ours(state, [mark]), key=lambda each: each.version, default=None)
            if latest and mark:
                return Plan(state, outcome=table.nothing_new([f"Already appended for {mark}, by {latest.pipeline}."]))
            if latest and state.has_rows:  # A table that someone has emptied needs every row again.
                self.saved = latest.stamp
        return Plan(state, [self.label])

    def checkpoint(self, writer: Writer, position: str = "") -> Checkpoint:
        uri = f"query:{self.query.source.uri}#{self.inputs.selection}"
        appended = [Loaded(f"{uri}@{mark}", f"{self.label} as of {mark}") for mark in self._marks]
        return Checkpoint(appended or [Loaded(uri, self.label, stamp=position)])

    def try_refresh(self) -> None:
        self._refuse_losses(self.destination.state())

    def _refuse_losses(self, state: LoadState) -> None:
        refuse_losses(self.destination, state, {each.uri for each in self._ours(state, self._marks or [None])})

    def _ours(self, state: LoadState, marks: Sequence[str | None]) -> list[Loaded]:
        """Return what came from the same source, by a pipeline with the same name or the same query and filters."""
        ours, here = [], self.query.source.uri
        in_format_1 = digest([*self.query.source.format_1, *self.query.name])[:32]  # which left out the filters
        for each in state.objects.values():
            if not (found := _URI.fullmatch(each.uri)) or found["mark"] not in marks:
                continue
            source, has_our_name = found["source"], each.pipeline == self.run.pipeline
            if source is None:  # format 1
                is_ours = has_our_name or found["selection"] == in_format_1
            elif source == here:
                is_ours = has_our_name or found["selection"] == self.inputs.selection
            else:  # a local file keeps its record when its folder is moved
                is_ours = has_our_name and is_vacated(source) and Path(source).name == Path(here).name
            if is_ours:
                ours.append(each)
        return ours
