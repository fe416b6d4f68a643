"""One load of one table, from its first part to its commit."""

import datetime as dt
import uuid
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

from towpath.config.destinations import Checks
from towpath.databases.base import Database, Session, Target
from towpath.errors import DataError, StalePlanError, TowpathError, listed
from towpath.parts import Part, Reject
from towpath.publishing import record as records
from towpath.publishing.checks import violations
from towpath.publishing.fitting import Fitting, schema_of
from towpath.publishing.modes import ARRIVAL, Move
from towpath.publishing.record import EARLIER_ROWS, Counts, Loaded, Record
from towpath.summary import Outcome


@dataclass(frozen=True)
class Load:
    """What is to be loaded where, by which run."""

    database: Database
    target: Target
    checks: Checks
    pipeline: str
    run_id: str
    date: dt.date
    full_refresh: bool = False

    @property
    def id(self) -> str:
        """The same when a run is tried again, so that it knows its own commit."""
        return str(uuid.uuid5(uuid.NAMESPACE_URL, f"towpath:{self.run_id}/{self.target.name}/{self.date}"))

    @property
    def resets(self) -> bool:
        """Whether every old row goes. A full refresh with `replace_where` stays within its condition."""
        options = self.target.options
        return options.replaces_all or (self.full_refresh and not options.replace_where)

    def read_record(self, *, objects: bool = True) -> Record:
        with self.database.session(self.target, writing=False) as session:
            return records.read_record(session, self.id, objects=objects)

    def outcome(self, counts: Counts | None = None, notes: Sequence[str] = ()) -> Outcome:
        if counts is None:
            return Outcome(self.target.name, "nothing-new", notes=tuple(notes))
        return Outcome(self.target.name, "loaded", counts.read, counts.written, counts.rejected, tuple(notes))

    def restamp(self, objects: Sequence[Loaded]) -> None:
        """Note that objects were rewritten with the same bytes, so that no later plan downloads them to find out."""
        with self.database.session(self.target) as session:
            session.begin()
            records.add_objects(session, objects)
            session.commit()


class Publication(ExitStack):
    """Leaving it without `publish` undoes everything.

    Where a transaction can hold bulk writes, it opens with the first part, and rows that need no comparing go
    straight into the table. Elsewhere all rows are staged, and the transaction is the last step.
    """

    def __init__(self, load: Load, record: Record, notes: Sequence[str] = ()) -> None:
        super().__init__()
        self.load = load
        self.read = 0
        self.sources: list[Loaded] = []  # to be recorded with the rows
        self._given_notes = notes
        self._record = record
        self._options = load.target.options
        self._version = record.version
        self._table = record.table
        self._created: list[str] = []  # of the columns, in the table or the stage
        self._stage: str | None = None
        self._staged_columns: list[str] = []
        self._rows = 0
        self._rejects: list[Reject] = []
        self._ignored: dict[str, None] = {}

    @cached_property
    def _session(self) -> Session:
        session = self.enter_context(self.load.database.session(self.load.target))
        if session.transactional:
            session.begin()
            session.lock()
        if not session.has_state():
            session.create_state(records.TABLES)
        if session.transactional:
            records.claim(session, self._version)
        self._table = session.describe()
        if (self._table is None) != (self._record.table is None):
            raise StalePlanError(f"{self.load.target.name} was created or dropped while the run was under way.")
        self._fitting = Fitting(self.load.target, self._table)
        self._references = self._table.referenced_by if self._table and self._clears else ()
        self._direct = session.transactional and not (
            self._options.key or self._options.replace_where or self._references
        )
        if self._direct and self._table and self._clears:
            session.clear(session.table)
        return session

    @property
    def _clears(self) -> bool:
        return self.load.resets or self._options.mode == "replace"

    def stage(self, part: Part) -> None:
        self.read += part.read
        self._rejects += part.rejects
        self._ignored |= dict.fromkeys(part.ignored)
        if not part.rows.num_columns:
            return
        session = self._session
        rows = self._fitting.fit(part)
        if self._options.key:
            rows = rows.append_column(ARRIVAL, pa.array(part.origins))
        table = self._room_for(rows.schema)
        if len(rows):
            session.write(table, rows)
            self._rows += len(rows)
        if part.last and not session.transactional:
            session.flush()

    def _room_for(self, columns: pa.Schema) -> str:
        """The table that takes rows with these columns."""
        if self._direct:
            self._change_table()
            return self._session.table
        new = pa.schema([column for column in columns if column.name not in self._staged_columns])
        self._staged_columns += new.names
        if self._stage is None:
            self._stage = self._session.scratch(new)
        elif new.names:
            self._session.add_columns(self._stage, new)
        return self._stage

    def _change_table(self) -> None:
        new = schema_of([column for column in self._fitting.added if column.name not in self._created])
        if new.names and (self._table or self._created):
            self._session.add_columns(self._session.table, new)
        elif new.names:
            self._session.create(new)
        self._created += new.names

    def publish(self, fingerprint: str = "") -> Outcome:
        """Raises StalePlanError if a rival was first, and TransientError if the commit's fate is unknown."""
        self._refuse_emptying()
        session = self._session
        if not self._fitting.columns:  # empty files, and no table: there is nothing to make one of
            return self.load.outcome()
        session.flush()
        if session.transactional:
            self._change_table()
        else:
            if self._fitting.added:
                self._change_table_once_checked()
            self._begin()
        self._apply(session.table)
        version = self._version + 1
        resets = self.load.resets or self._table is None
        objects = self.sources
        if self._table and self._table.has_rows and not resets and not self._record.objects:
            objects = [Loaded(EARLIER_ROWS, "the rows that were in the table before its first load"), *objects]
        records.add_objects(session, [replace(each, version=version) for each in objects])
        records.add_rejects(session, version, self._rejects)
        merged = bool(self._options.key and self._stage)
        records.add_load(
            session,
            version,
            load_id=self.load.id,
            pipeline=self.load.pipeline,
            resets=resets,
            fingerprint=fingerprint,
            rows_read=self.read,
            rows_written=f"(SELECT COUNT(*) FROM {self._stage})" if merged else self._rows,
            rows_rejected=len(self._rejects),
        )
        session.commit()
        counts = Counts(self.read, self._rows, len(self._rejects))
        if merged:
            counts = records.read_record(session, self.load.id, objects=False).own or counts
        if resets and self._record.version:
            with suppress(TowpathError):  # the load stands without it, and the next reset tries again
                records.forget_before(session, version)
        return self.load.outcome(counts, self._notes())

    def _refuse_emptying(self) -> None:
        if self._clears and not self._rows and not self._options.allow_empty:
            found = f"none of the {self.read:,} rows read is left to write" if self.read else "the source has no rows"
            raise DataError(
                f"{self.load.target.name} would be replaced with nothing: {found}. "
                "If that is right, set `destination.allow_empty: true`."
            )

    def _begin(self) -> None:
        self._session.begin()
        self._session.lock()
        records.claim(self._session, self._version)

    def _change_table_once_checked(self) -> None:
        """DDL that cannot be rolled back waits until the load has passed on a stand-in."""
        session = self._session
        if self.load.checks != Checks() or self._options.replace_where:
            stand_in = session.stand_in(schema_of(self._fitting.added), copy_rows=not self.load.resets)
            session.begin()
            self._apply(stand_in)
            session.commit()
        else:
            self._refuse_patchy_columns()
        if self._table is None and self._version:
            # The dropped table's record must go first, or a crash after the DDL would bring it back to life.
            self._begin()
            self._version += 1
            nothing = dict.fromkeys(("rows_read", "rows_written", "rows_rejected"), 0)
            records.add_load(
                session, self._version, load_id="", pipeline=self.load.pipeline, resets=True, fingerprint="", **nothing
            )
            session.commit()
        self._change_table()

    def _refuse_patchy_columns(self) -> None:
        """In one stage a column that some files lack is NULL, where alone they would keep its value or default."""
        if lost := [each.name for each in self._fitting.patchy if each.has_default or self._options.key]:
            raise DataError(
                f"Only some of the files have {listed(lost)}, so the others would write NULL there. "
                "Load them in separate runs, or leave it out with `columns`."
            )

    def _apply(self, table: str) -> None:
        session, options, load = self._session, self._options, self.load
        columns = self._fitting.columns
        if not self._direct:
            self._refuse_patchy_columns()
            move = Move(session, load.target.name, table, self._stage or "", columns, self._fitting.loaded, load.date)
            self._move(move, options.replace_where)
        names = {column.name: session.quote(column.name) for column in columns}
        for count, refusal in violations(load.checks, load.target.name, table, names, session.dialect, load.date):
            session.refuse(count, refusal)

    def _move(self, move: Move, condition: str | None) -> None:
        key = self._options.key if self._stage else []
        if condition:
            move.refuse_outside(condition)
        if key:
            move.keep_latest(key, self._options.order_by)
        if self._references:
            move.replace_referenced(condition, self._references)
            return
        if self._clears:
            move.clear(condition)
        if key and self._table and not self._clears:
            move.merge(key, self._options.order_by)
        else:
            move.append()

    def _notes(self) -> list[str]:
        notes = list(self._given_notes)
        if self._ignored:
            notes.append(f"Left out, as not declared: {listed(self._ignored, 30)}")
        if self._table and self._fitting.added:
            notes.append(f"New columns: {listed((column.name for column in self._fitting.added), 30)}")
        if self._rejects:
            notes.append(f"Bad rows are kept in _towpath.rejects. The first is {self._rejects[0]}")
        return notes
