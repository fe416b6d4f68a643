"""Reading only the rows that are near or past a cursor."""

import datetime as dt
import math
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any, cast
from zoneinfo import ZoneInfo

import msgspec
import pyarrow as pa

from towpath.config.base import span
from towpath.config.copy_query import QuerySourceOptions
from towpath.core import Bound, Snapshot
from towpath.core.identity import digest
from towpath.core.transactions import OpenTransactions
from towpath.errors import DataError, StalePlanError, nearest
from towpath.sources.query.rows import batches_of
from towpath.values.names import fold
from towpath.values.types import is_number, type_name
lazy from towpath.sources.query.query_tree import QueryTree


@dataclass(frozen=True)
class CursorPlan:
    """What the pipeline and the destination's record say of a cursor."""

    saved: str = ""  # the position that the last load left
    shape: str = ""  # a digest of everything in the pipeline that shapes the rows
    reads_clock: bool = False
    key: Collection[str] = ()  # the source's columns that are taken to identify a row, folded
    # Whether only reading every row can show that two have one key. It is asked again once the filters have run.
    hides_collisions: Callable[[], bool] = lambda: False
    is_used: Callable[[str], bool] = lambda _: False  # whether a filter or the key depends on a column


@dataclass(frozen=True)
class _Position:
    """It is saved as JSON, with cursor values as text."""

    shape: str = ""
    columns: str = ""  # a digest of their definitions
    highest: str | None = None
    settled: str | None = None  # up to which every row has been read. Open transactions keep it below `highest`.
    waiting: tuple[str, OpenTransactions] | None = None  # a value that is settled once these transactions have ended
    partitions: dict[str, str] = field(default_factory=dict)
    hides_collisions: bool = False


class Cursor:
    """`sql` is the narrowed query, and `position` is to be saved with its rows."""

    def __init__(self, snapshot: Snapshot, sql: str, label: str, source: QuerySourceOptions, plan: CursorPlan) -> None:
        columns, name = snapshot.columns(sql, label), source.cursor or ""
        if not (found := next((each for each in columns if fold(each.name) == fold(name)), None)):
            raise DataError(f"`source.cursor` names `{name}`, which {label} lacks. {nearest(name, columns.names)}")
        self._snapshot, self._label, self._look_back = snapshot, label, source.look_back
        self._kind, self._column, self._rows = _kind(found, label), snapshot.quote(found.name), snapshot.nested(sql)
        if self._look_back and self._look_back.isdecimal() != (self._kind == "number"):
            example = "1000" if self._kind == "number" else "1h"
            raise DataError(
                f"`source.look_back` must be such as {example}, since the cursor `{name}` is a {self._kind}."
            )
        self.notes: list[str] = []
        self._plan, relations = (
            plan,
            snapshot.relations(sql, label, lambda text: QueryTree(text, snapshot.dialect).tables),
        )
        definitions = [*snapshot.definitions(sql, label, columns), *relations.definitions]
        fresh = _Position(plan.shape, digest(sorted(map(str, definitions))), partitions=relations.partitions)
        if _read_clock(relations.views, sql, snapshot.dialect, name, plan.is_used):
            plan = replace(plan, reads_clock=True)
        last = self._saved(plan, fresh)
        highest = self._highest(last)
        if (floor := self._before(last.highest)) is not None and (highest is None or self._value(highest) < floor):
            last = self._start_over("the source's highest value has gone back, as after a restore", fresh)
            highest = self._highest(last)
        self._position = replace(self._advanced(last, highest), partitions=fresh.partitions)
        self.sql, self.reads_all = sql, self._before(last.settled) is None
        if (start := self._before(last.settled)) is not None:
            key = [snapshot.quote(each) for each in columns.names if fold(each) in plan.key]
            self.sql = self._narrowed(start, key if len(key) == len(plan.key) else [])

    @property
    def position(self) -> str:
        """For when the rows have been filtered. Raises StalePlanError if that showed that all of them are needed."""
        hides_collisions = self._position.hides_collisions or self._plan.hides_collisions()
        if hides_collisions and not self.reads_all:
            raise StalePlanError(f"A filter changes the key of {self._label}, so every row must be read.")
        return msgspec.json.encode(
            replace(self._position, hides_collisions=hides_collisions), order="deterministic"
        ).decode()

    def _saved(self, plan: CursorPlan, fresh: _Position) -> _Position:
        if not plan.saved:
            return fresh
        if not plan.saved.startswith("{"):
            return self._start_over("the cursor was saved by an earlier release of towpath", fresh)
        if plan.reads_clock:
            return self._start_over(
                "the query, a view or a filter depends on the time of day; `:date` would not", fresh
            )
        last = msgspec.json.decode(plan.saved, type=_Position)
        if last.shape != fresh.shape:
            return self._start_over("the pipeline has changed, or a filter's code, a hash key or a date in it", fresh)
        if last.columns != fresh.columns:
            cause = "the source's columns or views have changed, or its table was made anew or rewritten"
            return self._start_over(cause, fresh)
        if any(last.partitions.get(name, file) != file for name, file in fresh.partitions.items()):
            return self._start_over("a partition of the source was truncated, made anew or rewritten", fresh)
        if last.hides_collisions or plan.hides_collisions():
            cause = "a filter computes `destination.key`, and no `destination.order_by` says which of two rows wins"
            return self._start_over(cause, replace(fresh, hides_collisions=True))
        return last

    def _start_over(self, cause: str, fresh: _Position) -> _Position:
        self.notes.append(f"The cursor started over and read every row, because {cause}.")
        return fresh

    def _highest(self, last: _Position) -> str | None:
        """A row that is dated in the future does not count, since it would hide all that comes before then."""
        now = dt.datetime.now(ZoneInfo(self._snapshot.timezone))
        present = {"timestamp": now.astimezone(dt.UTC), "datetime": now.replace(tzinfo=None), "date": now.date()}
        bounds = {">=": self._before(last.settled), "<=": present.get(self._kind)}
        literal = self._snapshot.literal
        within = [f"{self._column} {sign} {literal(bound)}" for sign, bound in bounds.items() if bound is not None]
        top = self._one(
            f"SELECT MAX({self._column}) AS highest FROM {self._rows} WHERE {' AND '.join(within) or '1 = 1'}"
        )
        return None if top is None or (self._kind == "number" and not Decimal(str(top)).is_finite()) else str(top)

    def _advanced(self, last: _Position, highest: str | None) -> _Position:
        now, is_numbered = self._snapshot.open_transactions, self._kind == "number"
        if highest is None or not now.outlast(now, is_numbered=is_numbered):
            return replace(last, highest=highest, settled=highest, waiting=None)
        settled, waiting = last.settled, last.waiting
        if waiting and now.outlast(waiting[1], is_numbered=is_numbered):
            self.notes.append(
                "The cursor waits for a transaction that has been open in the source since an earlier run."
            )
        else:
            settled, waiting = waiting[0] if waiting else settled, (highest, now)
        if settled is not None and self._value(settled) >= self._value(highest):
            settled, waiting = highest, None
        return replace(last, highest=highest, settled=settled, waiting=waiting)

    def _narrowed(self, start: Bound, key: list[str]) -> str:
        """Older rows that share a key with a recent one are read too, so that the merge can see them collide."""
        since = self._snapshot.literal(start)
        recent = f"{self._column} >= {since} OR {self._column} IS NULL"
        if key:
            keys = f"SELECT DISTINCT {', '.join(key)} FROM {self._rows} WHERE {recent}"
            same = " AND ".join(f"q.{name} = recent.{name}" for name in key)
            older = f"FROM {self._rows} JOIN ({keys}) recent ON {same} WHERE q.{self._column} < {since}"
            if self._one(f"SELECT COUNT(*) AS older {older}"):
                return f"SELECT q.* {older} UNION ALL SELECT * FROM {self._rows} WHERE {recent}"
        return f"SELECT * FROM {self._rows} WHERE {recent}"

    def _one(self, sql: str) -> object:
        (batch,) = batches_of(self._snapshot.read(sql, self._label), self._label)
        return batch.rows[0][0].as_py()

    def _value(self, text: str) -> Any:
        if self._kind == "number":
            return Decimal(text)
        return (dt.date if self._kind == "date" else dt.datetime).fromisoformat(text)

    def _before(self, text: str | None) -> Bound | None:
        """The value that lies one look-back before this one."""
        if text is None:
            return None
        if self._kind == "number":
            return Decimal(text) - int(self._look_back or 1_000)
        back, moment = span(self._look_back or "1h"), cast(dt.date, self._value(text))
        with suppress(OverflowError):  # before the year 1
            return moment - (dt.timedelta(math.ceil(back / dt.timedelta(1))) if self._kind == "date" else back)
        return None


def _read_clock(views: list[str], sql: str, dialect: str, cursor: str, is_used: Callable[[str], bool]) -> bool:
    """Ask `QueryTree.reads_clock` of the views behind `sql`. Their columns may be used there or by one another."""

    def reads_clock(view: str) -> bool:
        words = set(re.findall(r"\w+", fold(" ".join([sql, *(each for each in views if each != view)]))))
        return QueryTree(view, dialect, lambda name: name in words or is_used(name)).reads_clock(cursor)

    return any(map(reads_clock, views))


def _kind(column: pa.Field, label: str) -> str:
    kinds, type = pa.types, column.type
    if is_number(type):
        return "number"
    if not (kinds.is_date(type) or kinds.is_timestamp(type)):
        raise DataError(
            f"`source.cursor` must be a date, a time or a number, but `{column.name}` of {label} is {type_name(type)}. "
            "Cast it in `source.query`."
        )
    return "date" if kinds.is_date(type) else "timestamp" if type.tz else "datetime"
