"""What of a query, or a tab, a run must load, and what it then records."""

import datetime as dt
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from towpath.connectors.local.store import is_vacated
from towpath.core.identity import digest
from towpath.core.summary import Outcome
from towpath.sources.inputs import LoadInputs, Query
from towpath.sources.refresh import refuse_losses
from towpath.writing.state_tables import Loaded, LoadState
from towpath.writing.writer import Delivery

_URI = re.compile(r"query:(?:(?P<source>.*)#)?(?P<selection>[0-9a-f]{32})(?:@(?P<mark>.*))?", re.DOTALL)


@dataclass(frozen=True)
class Occasion:
    """What a run is for, so that a repeat of it appends nothing. A run with neither is for the moment."""

    date: dt.date | None = None
    time: dt.datetime | None = None  # of a schedule that falls due several times a day

    @property
    def marks(self) -> list[str]:
        """The first decides. A scheduled run marks its date too, so that a backfill passes over that day."""
        marks = [self.time and self.time.astimezone(dt.UTC).isoformat(), self.date and self.date.isoformat()]
        return [mark for mark in marks if mark]


class QueryPlan:
    def __init__(self, record: LoadState, outcome: Outcome | None = None, cursor: str = "") -> None:
        self.record = record
        self.outcome = outcome  # when there is nothing to do
        self.cursor = cursor  # as the last load left it


class QueryPlanner:
    """The record knows a query as query:SOURCE#SELECTION, and an appended date as that with @MARK after it."""

    def __init__(self, load: Delivery, label: str, inputs: LoadInputs, query: Query, occasion: Occasion) -> None:
        self._load = load
        self._label = label
        self._source = query.source.uri
        self._selection = inputs.selection
        marks = occasion.marks or [f"run {load.origin.load_id(load.target.name)}"]
        self._marks = marks if load.target.destination.mode == "append" else []
        # Format 1 knew it by one digest of the source and the query, without the filters.
        self._format_1 = digest([*query.source.format_1, *query.name])[:32]

    def to_record(self, cursor: str = "") -> list[Loaded]:
        uri = f"query:{self._source}#{self._selection}"
        appended = [Loaded(f"{uri}@{mark}", f"{self._label} as of {mark}") for mark in self._marks]
        return appended or [Loaded(uri, self._label, stamp=cursor)]

    def plan(self) -> QueryPlan:
        load, mark = self._load, next(iter(self._marks), None)
        refreshing = load.origin.full_refresh and load.target.destination.mode != "replace"
        like = "" if load.clears else f"query:%@{mark}" if mark else "query:%"
        record = load.read_record(None if refreshing else (), like)
        if record.own:
            return QueryPlan(record, load.outcome(record.own))
        if refreshing:
            self._refuse_losses(record)
        if mark and record.version and record.table and not load.clears and load.was_made_in_an_earlier_attempt():
            return QueryPlan(record, load.outcome(notes=["Already appended by an earlier attempt of this run."]))
        if load.clears or not (known := self._ours(record, [mark])):
            return QueryPlan(record)
        latest = max(known, key=lambda each: each.version)
        if mark:
            return QueryPlan(record, load.outcome(notes=[f"Already appended for {mark}, by {latest.pipeline}."]))
        # A table that someone has emptied needs every row again.
        return QueryPlan(record, cursor=latest.stamp if record.table and record.table.has_rows else "")

    def try_refresh(self) -> None:
        """Raises DataError if a full refresh would be refused."""
        self._refuse_losses(self._load.read_record())

    def _refuse_losses(self, record: LoadState) -> None:
        refuse_losses(self._load, record, {each.uri for each in self._ours(record, self._marks or [None])})

    def _ours(self, record: LoadState, marks: Sequence[str | None]) -> list[Loaded]:
        """What came from the same source, by a pipeline with the same name or with the same query and filters."""
        ours = []
        for each in record.objects.values():
            if not (found := _URI.fullmatch(each.uri)) or found["mark"] not in marks:
                continue
            source, has_our_name = found["source"], each.pipeline == self._load.origin.pipeline
            if source is None:  # format 1
                is_ours = has_our_name or found["selection"] == self._format_1
            elif source == self._source:
                is_ours = has_our_name or found["selection"] == self._selection
            else:  # a local file keeps its record when its folder is moved
                is_ours = has_our_name and is_vacated(source) and Path(source).name == Path(self._source).name
            if is_ours:
                ours.append(each)
        return ours
