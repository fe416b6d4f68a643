"""One load of one table, from its first part to its commit."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import pyarrow as pa

from towpath.connectors.postgres.triggers import TriggerGuard
from towpath.core.batch import Batch
from towpath.core.database import Database, Session, refuse_now
from towpath.core.summary import Outcome
from towpath.errors import DataError, StalePlanError, TowpathError, listed
from towpath.writing import state_tables as records
from towpath.writing.changed_keys import refuse_changed_keys
from towpath.writing.checks import violations
from towpath.writing.clear_values import ClearValues
from towpath.writing.feeds import Feeds
from towpath.writing.fitting import Fitting, schema_of
from towpath.writing.merge_sql import ARRIVAL, MergeSql
from towpath.writing.state_tables import EARLIER_ROWS, Counts, Loaded, LoadState
from towpath.writing.writer import Delivery, Publishing


@dataclass(frozen=True)
class Load(Delivery):
    """A delivery to a table."""

    database: Database

    def read_record(self, uris: Collection[str] | None = None, like: str = "") -> LoadState:
        with self.database.session(self.target, writing=False) as session:
            return records.read_record(session, self.id, uris, like)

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

    def was_made_in_an_earlier_attempt(self) -> bool:
        if self.origin.attempt <= 1:
            return False
        with self.database.session(self.target, writing=False) as session:
            where = f"load_id LIKE {session.literal(f'%{self.origin.load_id(self.target.name)}%')}"
            return bool(session.query(f"SELECT 1 FROM {session.state('loads')} WHERE {where} LIMIT 1"))

    def rows_from_elsewhere(self) -> int:
        with self.database.session(self.target, writing=False) as session:
            return records.unrecorded_rows(session) if session.has_state() else 0

    def review(self, feeds: Feeds) -> None:
        if self.resets:
            return
        if clear := ClearValues(feeds):
            with self.database.session(self.target, writing=False) as session:
                refuse_now(session, [*clear.before_load(session), *clear.after_load(session, session.table)])
        if assumed := feeds.to_assume():
            self.restamp([replace(each, version=feeds.record.version) for each in assumed])

    def begin(self, record: LoadState, feeds: Feeds, notes: Sequence[str] = ()) -> "Publication":
        return Publication(self, record, feeds, notes)


class Publication(Publishing):
    """Where a transaction can hold bulk writes, it opens with the first part, and rows that need no comparing go
    straight into the table. Elsewhere all rows are staged, and the transaction is the last step.
    """

    load: Load

    def __init__(self, load: Load, record: LoadState, feeds: Feeds, notes: Sequence[str] = ()) -> None:
        super().__init__(load, notes)
        self._record = record
        self._feeds = feeds
        self._options = load.target.options
        self._version = record.version
        self._table = record.table
        self._session: Session | None = None
        self._created: list[str] = []  # of the columns, in the table or the stage
        self._stage: str | None = None
        self._staged_columns: list[str] = []
        self._is_all = False  # whether a merge is known to write over every old row

    def open(self) -> Session:
        """The first call connects, takes the lock where it can, and removes the rows that are replaced directly."""
        if self._session:
            return self._session
        load, options = self.load, self._options
        self._session = session = self.enter_context(load.database.session(load.target))
        if session.transactional:
            records.begin_at(session, self._version)
        else:
            records.prepare(session)
        self._table = table = session.describe()
        if (table is None) != (self._record.table is None):
            raise StalePlanError(f"{load.target.name} was created or dropped while the run was under way.")
        if not load.resets:
            refuse_now(session, ClearValues(self._feeds).before_load(session))
        self._fitting = Fitting(load.target, table, session.new_column)
        self._guard = TriggerGuard(session, load.target.name) if table and table.has_triggers else None
        self._references = table.referenced_by if table and load.clears else ()
        if load.resets and all(key.inward for key in self._references):
            self._references = ()  # the rows that refer go too
        self._direct = session.transactional and not (options.key or options.replace_where or self._references)
        can_shrink = table and table.has_rows and load.shrink_limit
        self._replaced_rows = self._mover(session.table).count(options.replace_where) if can_shrink else 0
        if self._direct and table and load.clears:
            self._mover(session.table).clear(None)
        return session

    def _stage_rows(self, part: Batch) -> None:
        session = self.open()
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
        return bool(self._session and self._table and self._fitting.added)

    def holds_as_they_are(self, columns: pa.Schema, source: str) -> bool:
        """Whether rows of these native types can be poured in, with no look at their values."""
        self.open()
        pairs = zip(self._fitting.adopt(columns, source), columns.types, strict=True)
        return all(column.holds and column.holds(type) for column, type in pairs)

    def pour(self, fill: Callable[[Session, str, pa.Schema], int], source: str) -> None:
        """`fill` puts all the rows into a table and counts them. Given an extra column, it numbers them there."""
        session, columns = self.open(), schema_of(self._fitting.loaded)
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
            return self.open().table
        new = pa.schema([column for column in columns if column.name not in self._staged_columns])
        self._staged_columns += new.names
        if self._stage is None:
            self._stage = self.open().scratch(new)
        elif new.names:
            self.open().add_columns(self._stage, new)
        return self._stage

    def _change_table(self) -> None:
        new = schema_of([column for column in self._fitting.added if column.name not in self._created])
        if new.names and (self._table or self._created):
            self.open().add_columns(self.open().table, new)
        elif new.names:
            self.open().create(new)
        self._created += new.names

    def publish(self, fingerprint: str = "") -> Outcome:
        self._refuse_emptying()
        session, load = self.open(), self.load
        query = self.query_merge
        cursor = query if query and query.reads_again and self._table and not load.clears else None
        if not cursor:
            self._refuse_too_few()
        if not self._fitting.columns:  # empty files, and no table: there is nothing to make one of
            return load.outcome()
        if self._table and not (self.read or load.clears or any(each.digest for each in self.sources)):
            return self._end_without_news(self.sources if cursor else [])
        session.flush()
        if load.shrink_limit:
            load.shrink_limit.check(load.target.name, self._replaced_rows, self._rows)
        if self._options.key and self._table and self._table.has_rows and not load.clears:
            self._is_all = refuse_changed_keys(session, self._feeds, self._stage, self._fitting.loaded, self._ignored)
        if query and self._stage:
            query.keep_one_row_a_key(self._mover(session.table))
        if cursor:
            if not (self._fitting.added or (self._rows and cursor.has_news(self._mover(session.table)))):
                return self._end_without_news(self.sources)
            self._refuse_too_few()
        return self._commit(fingerprint)

    def _end_without_news(self, sources: Sequence[Loaded]) -> Outcome:
        """No row changes, but a cursor may have moved. That is recorded as a load without an id."""
        session, loaded = self.open(), self._fitting.loaded
        refuse_now(session, ClearValues(self._feeds, loaded).after_load(session, session.table))
        known = self._record.objects
        moved = [each for each in sources if each.uri not in known or known[each.uri].stamp != each.stamp]
        if moved:
            if not session.transactional:
                records.begin_at(session, self._version)
            self._add_objects([*moved, *self._feeds.to_record(loaded, resets=False, is_all=self._is_all)])
            records.add_load(session, self._version + 1, "", self.load.origin.pipeline, resets=False)
            session.commit()
        return replace(self.load.outcome(notes=self._notes()), read=self.read)

    def _add_objects(self, objects: Sequence[Loaded]) -> None:
        if self._table and self._table.has_rows and not (self.load.resets or self._record.version):
            objects = [Loaded(EARLIER_ROWS, "the rows that were in the table before its first load"), *objects]
        records.add_objects(self.open(), [replace(each, version=self._version + 1) for each in objects])

    def _commit(self, fingerprint: str) -> Outcome:
        session = self.open()
        if session.transactional:
            self._change_table()
        else:
            if self._fitting.added:
                self._change_table_once_checked()
            records.begin_at(session, self._version)
        self._apply(session.table)
        version = self._version + 1
        resets = self.load.resets or self._table is None
        is_all = self._is_all or not (self._table and self._table.has_rows)
        self._add_objects([*self.sources, *self._feeds.to_record(self._fitting.loaded, resets=resets, is_all=is_all)])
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
        notes = self._notes()
        if self._table and self._fitting.added:
            notes.append(f"New columns: {listed((column.name for column in self._fitting.added), 30)}")
        return self.load.outcome(counts, notes)

    def _change_table_once_checked(self) -> None:
        """DDL that cannot be rolled back waits until the load has passed on a stand-in."""
        session = self.open()
        if (
            self.load.checks.query_the_table
            or self._options.replace_where
            or ClearValues(self._feeds, self._fitting.loaded)
        ):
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
        session, load, fitting = self.open(), self.load, self._fitting
        is_upserted = False
        if not self._direct:
            self._refuse_patchy_columns()
            is_upserted = self._move(self._mover(table), self._options.replace_where)
        if self._guard and not is_upserted:
            staged = (
                session.query(f"SELECT COUNT(*) FROM {self._stage}")[0][0]
                if self._options.key and self._stage
                else self._rows
            )
            self._guard.refuse_skipped(int(str(staged)))
        if is_upserted or not load.resets:
            for count, refusal in ClearValues(self._feeds, fitting.loaded).after_load(
                session, table, resets=load.resets
            ):
                session.refuse(count, refusal)
        names = {column.name: session.quote(column.name) for column in fitting.columns}
        for count, refusal in violations(
            load.checks, load.target.name, table, names, session.dialect, load.origin.date
        ):
            session.refuse(count, refusal)

    def _mover(self, table: str) -> MergeSql:
        load, fitting, stage = self.load, self._fitting, self._stage or ""
        return MergeSql(
            self.open(), load.target.name, table, stage, fitting.columns, fitting.loaded, load.origin.date, self._guard
        )

    def _move(self, move: MergeSql, condition: str | None) -> bool:
        """Says whether old rows may have been updated in place."""
        key = self._options.key if self._stage else []
        if condition:
            move.refuse_outside(condition)
        if key and not self.query_merge:
            self.open().execute(move.keeping_latest(key, self._options.order_by))
        if self._references:
            return move.replace_referenced(condition, self._references)
        if self.load.clears:
            move.clear(condition)
        if key and self._table and not self.load.clears:
            move.merge(key, self._options.order_by)
            return True
        move.append()
        return False

    def _notes(self) -> list[str]:
        return super()._notes() + self._feeds.notes(self._fitting.loaded)
