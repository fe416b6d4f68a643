"""A load whose files several runs stage, and one publishes.

The runs share nothing but the destination, so their lists of files and their reports pass through tables there.
"""

import base64
import re
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import TypeVar

import msgspec
import numpy as np
import pyarrow as pa

from towpath.config.reading import too_many_bad_rows
from towpath.core.batch import Batch, Reject
from towpath.core.database import LEFTOVER_SECONDS, SHARED, Session, refuse_other_count
from towpath.core.store import StoredObject
from towpath.core.summary import Outcome
from towpath.errors import DataError, StalePlanError
from towpath.writing import state_tables as records
from towpath.writing.fitting import Fitting, schema_of
from towpath.writing.merge_sql import ARRIVAL
from towpath.writing.state_tables import Loaded
from towpath.writing.table_writer import Load, Publication
from towpath.writing.writer import Publishing

T = TypeVar("T")
_NOTE = pa.schema({"place": pa.int64(), "piece": pa.string()})
_PIECE = 60_000  # characters, which Redshift's text can hold
_NAME = re.compile(rf"{SHARED}(?P<time>\d+)_(?:(?P<run>[0-9a-f]{{32}})_)?")  # earlier releases named no run


@dataclass(frozen=True)
class _Report:
    read: int
    rows: int
    columns: bytes  # an Arrow schema, as they were before fitting
    sources: list[Loaded]
    rejects: list[Reject]
    ignored: list[str]
    notes: list[str]


def _leave(session: Session, name: str, value: object) -> None:
    text = base64.b64encode(msgspec.json.encode(value)).decode()
    pieces = [text[at : at + _PIECE] for at in range(0, len(text), _PIECE)]
    session.write(session.share(name, _NOTE), pa.table([range(len(pieces)), pieces], _NOTE))
    session.flush()


def _take(session: Session, name: str, type: type[T]) -> T:
    pieces = session.query(f"SELECT piece FROM {session.share(name, None)} ORDER BY place")
    if not pieces:  # PostgreSQL empties unlogged tables after a crash
        raise StalePlanError(f"The staging tables of {session.key} were emptied.")
    return msgspec.json.decode(base64.b64decode("".join(str(piece) for (piece,) in pieces)), type=type)


class Sharing:
    """The parent's side."""

    def __init__(self, load: Load, objects: Sequence[StoredObject], most: int) -> None:
        """Each share is a run of files in name order, of about the same size."""
        self._load = load
        self._stem = f"{SHARED}{int(time.time())}_{load.origin.run_id.replace('-', '')}"
        sizes = np.array([each.size + 1 for each in objects])
        self.shares: dict[str, list[StoredObject]] = {}
        for each, number in zip(objects, (np.cumsum(sizes) - sizes / 2) * most // sizes.sum(), strict=True):
            self.shares.setdefault(f"{self._stem}_{int(number)}", []).append(each)

    def hand_out(self) -> None:
        with self._load.database.session(self._load.target) as session:
            session.set_up(records.TABLES)
            records.prepare(session)
            for name, objects in self.shares.items():
                _leave(session, f"{name}_files", objects)

    def gather(self, publication: Publication, max_bad_rows: int | str) -> None:
        reports = {name: _take(publication.open(), f"{name}_report", _Report) for name in self.shares}
        rejects = [reject for report in reports.values() for reject in report.rejects]
        if reason := too_many_bad_rows(max_bad_rows, len(rejects), sum(each.read for each in reports.values())):
            raise DataError(f"{rejects[0]} Over all the shards, {reason}")
        for name, report in reports.items():
            empty = pa.ipc.read_schema(pa.py_buffer(report.columns)).empty_table()
            others = report.read - report.rows
            publication.stage(
                Batch(
                    empty,
                    np.empty(0, np.int64),
                    lambda _: "A shard",
                    read=others,
                    rejects=report.rejects,
                    ignored=report.ignored,
                    notes=report.notes,
                )
            )
            publication.sources += report.sources
            if report.rows:
                publication.pour(partial(_insert, name, report.rows), "A shard")

    def clear(self) -> None:
        with self._load.database.session(self._load.target) as session:
            for name in session.shared():
                if name.startswith(self._stem):
                    session.unshare(name)


def sweep(load: Load, has_ended: Callable[[uuid.UUID], bool | None]) -> None:
    """Drop the staging tables of runs that have ended. Those of a run that `has_ended` does not know go by age."""
    has_ended = cache(has_ended)

    def is_left_over(name: str) -> bool:
        if not (parts := _NAME.match(name)):
            return False
        ended = has_ended(uuid.UUID(parts["run"])) if parts["run"] else None
        return int(parts["time"]) < time.time() - LEFTOVER_SECONDS if ended is None else ended

    with load.database.session(load.target, writing=False) as session:
        names = session.shared() if session.has_state() else []
    if left_over := list(filter(is_left_over, names)):
        with load.database.session(load.target) as session:
            for name in left_over:
                with suppress(DataError):  # it may be another role's
                    session.unshare(name)


def _insert(name: str, rows: int, session: Session, table: str, columns: pa.Schema) -> int:
    names = ", ".join(map(session.quote, columns.names))
    refuse_other_count(session, session.share(name, None), rows)
    session.query(f"INSERT INTO {table} ({names}) {session.overriding} SELECT {names} FROM {session.share(name, None)}")
    return rows


class Shard(Publishing):
    """A child's side. Its report is the last thing that it writes, so a report means that all its rows are there."""

    load: Load

    def __init__(self, load: Load, name: str) -> None:
        super().__init__(load, ())
        self._name = name
        self._columns = pa.schema([])

    @cached_property
    def _session(self) -> Session:
        session = self.enter_context(self.load.database.session(self.load.target))
        if session.transactional:
            session.begin()
        self._fitting = Fitting(self.load.target, session.describe(), session.new_column)
        return session

    def objects(self) -> list[StoredObject]:
        with self.load.database.session(self.load.target, writing=False) as session:
            return _take(session, f"{self._name}_files", list[StoredObject])

    def _stage_rows(self, part: Batch) -> None:
        session, number = self._session, int(self._name.rpartition("_")[2])
        rows = self._fitting.fit(part).append_column(ARRIVAL, pa.array(part.origins + (number << 48)))
        declared = schema_of(self._fitting.loaded).append(pa.field(ARRIVAL, pa.int64()))
        table = session.share(self._name, None if self._columns else declared)
        self._columns = part.rows.schema
        if len(rows):
            session.write(table, rows)

    def publish(self, fingerprint: str = "") -> Outcome:
        session = self._session
        session.flush()
        columns = self._columns.serialize().to_pybytes()
        ignored, notes = list(self._ignored), list(self._given_notes)
        report = _Report(self.read, self._rows, columns, self.sources, self._rejects, ignored, notes)
        _leave(session, f"{self._name}_report", report)
        if session.transactional:
            session.commit()
        return Outcome(f"A shard of {self.load.target.name}", "staged", self.read, self._rows, len(self._rejects))
