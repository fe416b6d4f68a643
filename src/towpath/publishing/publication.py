"""One load of one table, from its first part to its commit."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

from towpath.config.destinations import Checks
from towpath.databases.base import Database, Session
from towpath.errors import DataError, StalePlanError, TowpathError, listed
from towpath.parts import Part
from towpath.publishing import record as records
from towpath.publishing.checks import violations
from towpath.publishing.delivery import Delivery, Publishing
from towpath.publishing.fitting import Fitting, schema_of
from towpath.publishing.modes import ARRIVAL, Move
from towpath.publishing.record import EARLIER_ROWS, Counts, Loaded, Record
from towpath.summary import Outcome


@dataclass(frozen=True)
class Load(Delivery):
    """A delivery to a table."""

    database: Database

    def read_record(self, uris: Collection[str] | None = None) -> Record:
        with self.database.session(self.target, writing=False) as session:
            return records.read_record(session, self.id, uris)

    def restamp(self, objects: Sequence[Loaded]) -> None:
        with self.database.session(self.target) as session:
            session.begin()
            records.add_objects(session, objects)
            session.commit()

    def passes_checks(self) -> bool:
        """As the table is now."""
        with self.database.session(self.target, writing=False) as session:
            if not (table := session.describe()):
                return True
            names = {column.name: session.quote(column.name) for column in table.columns}
            found = violations(self.checks, self.target.name, session.table, names, session.dialect, self.origin.date)
            return not any(session.query(count)[0][0] for count, _ in found)

    def stamps_of(self, uri: str) -> set[str]:
        """Of every version of an object that was loaded."""
        with self.database.session(self.target, writing=False) as session:
            return records.stamps_of(session, uri) if session.has_state() else set()

    def rows_from_elsewhere(self) -> int:
        with self.database.session(self.target, writing=False) as session:
            return records.unrecorded_rows(session) if session.has_state() else 0

    def begin(self, record: Record, notes: Sequence[str] = ()) -> "Publication":
        return Publication(self, record, notes)


class Publication(Publishing):
    """Where a transaction can hold bulk writes, it opens with the first part, and rows that need no comparing go
    straight into the table. Elsewhere all rows are staged, and the transaction is the last step.
    """

    load: Load

    def __init__(self, load: Load, record: Record, notes: Sequence[str] = ()) -> None:
        super().__init__(load, notes)
        self._record = record
        self._options = load.target.options
        self._version = record.version
        self._table = record.table
        self._created: list[str] = []  # of the columns, in the table or the stage
        self._stage: str | None = None
        self._staged_columns: list[str] = []

    @cached_property
    def session(self) -> Session:
        session = self.enter_context(self.load.database.session(self.load.target))
        if session.transactional:
            records.begin_at(session, self._version)
        else:
            records.prepare(session)
        self._table = session.describe()
        if (self._table is None) != (self._record.table is None):
            raise StalePlanError(f"{self.load.target.name} was created or dropped while the run was under way.")
        self._fitting = Fitting(self.load.target, self._table, session.new_column)
        self._references = self._table.referenced_by if self._table and self.load.clears else ()
        if self.load.resets and all(key.inward for key in self._references):
            self._references = ()  # the rows that refer go too
        self._direct = session.transactional and not (
            self._options.key or self._options.replace_where or self._references
        )
        if self._direct and self._table and self.load.clears:
            session.clear(session.table)
        return session

    def _stage_rows(self, part: Part) -> None:
        session = self.session
        rows = self._fitting.fit(part)
        if self._options.key:
            rows = rows.append_column(ARRIVAL, pa.array(part.origins))
        table = self._room_for(rows.schema)
        if len(rows):
            session.write(table, rows)
        if part.last and not session.transactional:
            session.flush()

    @property
    def alters_table(self) -> bool:
        return bool("session" in vars(self) and self._table and self._fitting.added)

    def holds_as_they_are(self, columns: pa.Schema, source: str) -> bool:
        """Whether rows of these native types can be poured in, with no look at their values."""
        assert self.session
        pairs = zip(self._fitting.adopt(columns, source), columns.types, strict=True)
        return all(column.holds and column.holds(type) for column, type in pairs)

    def pour(self, fill: Callable[[Session, str, pa.Schema], int], source: str) -> None:
        """`fill` puts all the rows into a table and counts them. Given an extra column, it numbers them there."""
        session, columns = self.session, schema_of(self._fitting.loaded)
        if self._options.key:
            columns = columns.append(pa.field(ARRIVAL, pa.int64()))
        rows = fill(session, self._room_for(columns), columns)
        self.read, self._rows = self.read + rows, self._rows + rows
        self._mover(session.table).refuse_null_keys(self._options.key, source)

    def _room_for(self, columns: pa.Schema) -> str:
        """The table that takes rows with these columns."""
        if self.alters_table and not self._rows:  # the change locks readers out, so it waits until the end
            self._direct = False
        if self._direct:
            self._change_table()
            return self.session.table
        new = pa.schema([column for column in columns if column.name not in self._staged_columns])
        self._staged_columns += new.names
        if self._stage is None:
            self._stage = self.session.scratch(new)
        elif new.names:
            self.session.add_columns(self._stage, new)
        return self._stage

    def _change_table(self) -> None:
        new = schema_of([column for column in self._fitting.added if column.name not in self._created])
        if new.names and (self._table or self._created):
            self.session.add_columns(self.session.table, new)
        elif new.names:
            self.session.create(new)
        self._created += new.names

    def publish(self, fingerprint: str = "") -> Outcome:
        self._refuse_emptying()
        session = self.session
        if not self._fitting.columns:  # empty files, and no table: there is nothing to make one of
            return self.load.outcome()
        if self._table and not (self.read or self.load.clears or any(each.digest for each in self.sources)):
            return self.load.outcome()
        session.flush()
        if session.transactional:
            self._change_table()
        else:
            if self._fitting.added:
                self._change_table_once_checked()
            records.begin_at(session, self._version)
        self._apply(session.table)
        version = self._version + 1
        resets = self.load.resets or self._table is None
        objects = self.sources
        if self._table and self._table.has_rows and not resets and not self._record.version:
            objects = [Loaded(EARLIER_ROWS, "the rows that were in the table before its first load"), *objects]
        records.add_objects(session, [replace(each, version=version) for each in objects])
        records.add_rejects(session, version, self._rejects)
        merged = bool(self._options.key and self._stage)
        written = f"(SELECT COUNT(*) FROM {self._stage})" if merged else self._rows
        records.add_load(
            session,
            version,
            self.load.id,
            self.load.origin.pipeline,
            resets=resets,
            counts=(self.read, written, len(self._rejects)),
            fingerprint=fingerprint,
        )
        if self._table:
            session.reserve_numbers([column.name for column in self._fitting.loaded])
        session.commit()
        counts = Counts(self.read, self._rows, len(self._rejects))
        if merged:
            counts = records.read_latest(session, self.load.id).own or counts
        if resets and self._record.version:
            with suppress(TowpathError):  # the load stands without it, and the next reset tries again
                records.forget_before(session, version)
        return self.load.outcome(counts, self._notes())

    def _change_table_once_checked(self) -> None:
        """DDL that cannot be rolled back waits until the load has passed on a stand-in."""
        session = self.session
        if self.load.checks != Checks() or self._options.replace_where:
            stand_in = session.stand_in(schema_of(self._fitting.added), copy_rows=not self.load.resets)
            session.begin()
            self._apply(stand_in)
            session.commit()
        else:
            self._refuse_patchy_columns()
        if self._table is None and self._version:
            # The dropped table's record must go first, or a crash after the DDL would bring it back to life.
            records.begin_at(session, self._version)
            self._version += 1
            records.add_load(session, self._version, "", self.load.origin.pipeline, resets=True)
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
        session, options, load = self.session, self._options, self.load
        columns = self._fitting.columns
        if not self._direct:
            self._refuse_patchy_columns()
            self._move(self._mover(table), options.replace_where)
        names = {column.name: session.quote(column.name) for column in columns}
        for count, refusal in violations(
            load.checks, load.target.name, table, names, session.dialect, load.origin.date
        ):
            session.refuse(count, refusal)

    def _mover(self, table: str) -> Move:
        load, fitting = self.load, self._fitting
        return Move(
            self.session, load.target.name, table, self._stage or "", fitting.columns, fitting.loaded, load.origin.date
        )

    def _move(self, move: Move, condition: str | None) -> None:
        key = self._options.key if self._stage else []
        if condition:
            move.refuse_outside(condition)
        if key:
            move.keep_latest(key, self._options.order_by)
        if self._references:
            move.replace_referenced(condition, self._references)
            return
        if self.load.clears:
            move.clear(condition)
        if key and self._table and not self.load.clears:
            move.merge(key, self._options.order_by)
        else:
            move.append()

    def _notes(self) -> list[str]:
        added = [column.name for column in self._fitting.added] if self._table else []
        return super()._notes() + [f"New columns: {listed(added, 30)}"] * bool(added)
