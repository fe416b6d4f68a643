"""What of a query, or a tab, a run must load, and what it then records."""

import datetime as dt
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass

from towpath.planning.refresh import refuse_losses
from towpath.publishing.delivery import Delivery
from towpath.publishing.record import Loaded, Record
from towpath.summary import Outcome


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
    def __init__(self, record: Record, outcome: Outcome | None = None, cursor: str = "") -> None:
        self.record = record
        self.outcome = outcome  # when there is nothing to do
        self.cursor = cursor  # as the last load left it


class QueryPlanner:
    def __init__(
        self, load: Delivery, label: str, identity: Sequence[object], occasion: Occasion, scope: Sequence[object] = ()
    ) -> None:
        """`identity` tells this source and query from every other. A cursor holds only while `scope` is the same."""
        self._scope = _digest(scope)
        self._load = load
        self._label = label
        self._uri = f"query:{_digest(identity)}"
        self._marks = (occasion.marks or [f"run {load.id}"]) if load.target.destination.mode == "append" else []

    def to_record(self, cursor: str = "") -> list[Loaded]:
        appended = [Loaded(f"{self._uri}@{mark}", f"{self._label} as of {mark}") for mark in self._marks]
        return appended or [Loaded(self._uri, self._label, stamp=cursor and f"{cursor} in {self._scope}")]

    def plan(self) -> QueryPlan:
        load, uris = self._load, [each.uri for each in self.to_record()]
        refreshing = load.origin.full_refresh and load.target.destination.mode != "replace"
        record = load.read_record(None if refreshing else () if load.clears else uris[:1])
        if record.own:
            return QueryPlan(record, load.outcome(record.own))
        if refreshing:
            refuse_losses(load, record, uris)
        if load.clears or not (known := record.objects.get(uris[0])):
            return QueryPlan(record)
        if self._marks:
            return QueryPlan(record, load.outcome(notes=[f"Already appended for {self._marks[0]}."]))
        cursor, _, scope = known.stamp.partition(" in ")
        # A table that someone has emptied needs every row again.
        return QueryPlan(
            record, cursor=cursor if scope == self._scope and record.table and record.table.has_rows else ""
        )


def _digest(values: Sequence[object]) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:32]
