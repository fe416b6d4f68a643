"""Whether a PostgreSQL table with triggers or rules did what it was told. Those can skip any row without an error."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from towpath.core import Guard, Session, Table, TableColumn, Target
from towpath.core.session import number
from towpath.errors import DataError, counted
from towpath.values.names import fold
from towpath.values.types import TYPES

_REMEDY = "Change or disable it, or load into another table."
_INSERTED = """
WITH RECURSIVE tree(id) AS (SELECT {}::regclass::oid UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = id)
SELECT SUM(pg_stat_get_xact_tuples_inserted(id))::bigint FROM tree"""
_BEFORE, _KEPT = "pg_temp.towpath_before", "pg_temp.towpath_kept"


def _interference(table: str, effect: str) -> DataError:
    return DataError(f"A trigger or rule on {table} {effect}. {_REMEDY}")


@dataclass(frozen=True)
class _Upsert:
    """The stage, _s, on its way into the table, _t. A trigger may change a value, but must not hold on to the old."""

    session: Session
    stage: str
    same_key: str
    columns: Sequence[TableColumn]  # those that are updated

    def _text(self, row: str, column: TableColumn) -> str:
        return self.session.sql.comparable(f"{row}.{self.session.sql.quote(column.name)}", column.type)

    def _differences(self) -> str:
        """Each of the table's values that is not the one in the stage."""
        cells = (f"({at}, {self._text('_t', each)}, {self._text('_s', each)})" for at, each in enumerate(self.columns))
        return (
            "SELECT _s.ctid AS staged, _t.ctid AS version, _v.place, _v.held "
            f"FROM {self.stage} AS _s JOIN {self.session.table} AS _t ON {self.same_key}, "
            f"LATERAL (VALUES {', '.join(cells)}) AS _v(place, held, sent) WHERE _v.held IS DISTINCT FROM _v.sent"
        )

    def remember_differences(self) -> None:
        if self.columns:
            self.session.query(f"CREATE TABLE {_BEFORE} AS {self._differences()}; ANALYZE {_BEFORE}")

    def first_kept(self) -> tuple[str, int] | None:
        """A column that kept its old value where a new one was sent, and in how many rows."""
        if not self.columns:
            return None
        session = self.session
        session.query(
            f"CREATE TABLE {_KEPT} AS SELECT staged, place, old.held, old.version = new.version AS is_skipped "
            f"FROM {_BEFORE} AS old JOIN ({self._differences()}) AS new USING (staged, place) "
            f"WHERE old.held IS NOT DISTINCT FROM new.held; ANALYZE {_KEPT}"
        )
        suspects = f"SELECT place, COUNT(*) FILTER (WHERE is_skipped) FROM {_KEPT} GROUP BY 1 ORDER BY 1"
        for place, skipped in session.query(suspects):
            session.query("SAVEPOINT towpath_trial")
            try:
                rows = self._held_on_to(place)
            except DataError:  # A constraint refused the other value, which the triggers therefore let through.
                rows = skipped
            session.query("ROLLBACK TO towpath_trial; RELEASE towpath_trial")
            if rows:
                return self.columns[place].name, rows
        session.query(f"DROP TABLE {_BEFORE}, {_KEPT}")
        return None

    def _held_on_to(self, place: int) -> int:
        """The old value also stays when a trigger makes it from the one that was sent, as lower() does in a rerun.

        Such a column takes another value, and returns to the old one when the stage's is sent again. This counts the
        rows that do not.
        """
        session, column = self.session, self.columns[place]
        name, table, held = session.sql.quote(column.name), session.table, self._text("_t", column)
        kept = f"{self.stage} AS _s JOIN {_KEPT} AS _k ON _k.staged = _s.ctid AND _k.place = {place}"
        for value, fault in [(self._another_value(column), "IS NOT DISTINCT"), (f"_s.{name}", "IS DISTINCT")]:
            session.query(f"UPDATE {table} AS _t SET {name} = {value} FROM {kept} WHERE {self.same_key}")
            ((rows,),) = session.query(
                f"SELECT COUNT(*) FROM {kept} JOIN {table} AS _t ON {self.same_key} WHERE {held} {fault} FROM _k.held"
            )
            if rows:
                return int(rows)
        return 0

    def _another_value(self, column: TableColumn) -> str:
        """NULL where that is possible, and otherwise the value of another row."""
        name = self.session.sql.quote(column.name)
        rows = f"FROM {self.session.table} AS _o WHERE _o.{name} IS NOT NULL"
        first = f"(SELECT {self._text('_o', column)} {rows} LIMIT 1)"
        one, other = (
            f"(SELECT _o.{name} {rows} AND {self._text('_o', column)} {sign} {first} LIMIT 1)" for sign in ("=", "<>")
        )
        if column.type == TYPES["string"]:
            one = f"COALESCE({one}, '0')"
        return (
            f"CASE WHEN _t.{name} IS NOT NULL AND {not column.required} THEN NULL "
            f"WHEN {self._text('_t', column)} = {first} THEN {other} ELSE {one} END"
        )


class TriggerGuard(Guard):
    def __init__(self, session: Session, target: Target, table: Table) -> None:
        self._session, self._label, self._options, self._table = session, target.name, target.options, table
        self._inserted_before = self._inserted()

    def _inserted(self) -> int:
        """Child tables count too, since a trigger may pass each row on to one."""
        return number(self._session, _INSERTED.format(self._session.sql.literal(self._session.table)))

    def refuse_kept(self, deleted: str) -> None:
        self._session.refuse(
            f"SELECT COUNT(*) FROM {self._session.table} AS _t WHERE {deleted}",
            lambda rows: _interference(self._label, f"keeps {counted(rows, 'row')} that the load should remove"),
        )

    def refuse_skipped(self, sent: Callable[[], int]) -> None:
        """The server's statistics spare a scan, unless they are switched off."""
        if self._inserted() - self._inserted_before < (count := sent()):
            self._session.refuse(
                f"SELECT GREATEST({count} - COUNT(*), 0) FROM {self._session.table} WHERE age(xmin) <= 0",
                lambda rows: _interference(self._label, f"keeps {counted(rows, 'new row')} out"),
            )

    @contextmanager
    def watching_upsert(
        self, stage: str, same_key: str, key: Sequence[str], updated: Sequence[TableColumn]
    ) -> Iterator[None]:
        upsert = _Upsert(self._session, stage, same_key, updated)
        upsert.remember_differences()
        yield
        present = " AND ".join(f"_s.{name} IS NOT NULL" for name in key)
        self._session.refuse(
            f"SELECT COUNT(*) FROM {upsert.stage} AS _s WHERE {present} "
            f"AND NOT EXISTS (SELECT FROM {self._session.table} AS _t WHERE {upsert.same_key})",
            lambda rows: _interference(self._label, f"keeps {counted(rows, 'new row')} out"),
        )
        if kept := upsert.first_kept():
            column, rows = kept
            raise _interference(self._label, f"keeps `{column}` from taking its new value in {counted(rows, 'row')}")

    def try_out(self) -> None:
        """A constraint may refuse the trial, which then shows nothing."""
        session, table, mode = self._session, self._session.table, self._options.mode
        one = f"(tableoid, ctid) IN (SELECT tableoid, ctid FROM {table} LIMIT 1)"
        key = list(map(fold, self._options.key))
        free = [each for each in self._table.columns if not (each.required or each.generated or fold(each.name) in key)]
        names = [session.sql.quote(each.name) for each in free]
        if mode == "replace":
            statement, count = f"DELETE FROM {table} WHERE {one}", f"SELECT COUNT(*) FROM {table}"
            effect = "keeps rows that a load should remove"
        elif mode == "merge" and names:
            values = f"num_nonnulls({', '.join(names[:100])})"  # the most arguments that a function takes
            one = one.replace(" LIMIT 1", f" WHERE {values} > 0 LIMIT 1")
            statement = f"UPDATE {table} SET {', '.join(f'{name} = NULL' for name in names)} WHERE {one}"
            count = f"SELECT SUM(hashtext(CAST(_t AS text))) FROM {table} AS _t WHERE {values} > 0"
            effect = "keeps rows from being updated"
        else:
            return
        ((before,),) = session.query(count)
        try:
            session.query(statement)
        except DataError:
            return
        if before and session.query(count) == [(before,)]:
            raise _interference(self._label, effect)
