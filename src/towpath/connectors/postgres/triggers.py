"""Whether a PostgreSQL table with triggers or rules did what it was told. Those can skip any row without an error."""

from collections.abc import Sequence
from dataclasses import dataclass

from towpath.core.database import Session, TableColumn
from towpath.errors import DataError, counted
from towpath.values.types import TYPES

_REMEDY = "Change or disable it, or load into another table."
_INSERTED = """
WITH RECURSIVE tree(id) AS (SELECT {}::regclass::oid UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = id)
SELECT SUM(pg_stat_get_xact_tuples_inserted(id))::bigint FROM tree"""
_BEFORE, _KEPT = "pg_temp.towpath_before", "pg_temp.towpath_kept"


def interference(table: str, effect: str) -> DataError:
    return DataError(f"A trigger or rule on {table} {effect}. {_REMEDY}")


@dataclass(frozen=True)
class Upsert:
    """The stage, _s, on its way into the table, _t. A trigger may change a value, but must not hold on to the old."""

    session: Session
    stage: str
    same_key: str
    columns: Sequence[TableColumn]  # those that are updated

    def _text(self, row: str, column: TableColumn) -> str:
        return self.session.comparable(f"{row}.{self.session.quote(column.name)}", column.type)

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
                rows = self._held_on_to(int(str(place)))
            except DataError:  # A constraint refused the other value, which the triggers therefore let through.
                rows = skipped
            session.query("ROLLBACK TO towpath_trial; RELEASE towpath_trial")
            if rows:
                return self.columns[int(str(place))].name, int(str(rows))
        session.query(f"DROP TABLE {_BEFORE}, {_KEPT}")
        return None

    def _held_on_to(self, place: int) -> object:
        """The old value also stays when a trigger makes it from the one that was sent, as lower() does in a rerun.

        Such a column takes another value, and returns to the old one when the stage's is sent again. This counts the
        rows that do not.
        """
        session, column = self.session, self.columns[place]
        name, table, held = session.quote(column.name), session.table, self._text("_t", column)
        kept = f"{self.stage} AS _s JOIN {_KEPT} AS _k ON _k.staged = _s.ctid AND _k.place = {place}"
        for value, fault in [(self._another_value(column), "IS NOT DISTINCT"), (f"_s.{name}", "IS DISTINCT")]:
            session.query(f"UPDATE {table} AS _t SET {name} = {value} FROM {kept} WHERE {self.same_key}")
            ((rows,),) = session.query(
                f"SELECT COUNT(*) FROM {kept} JOIN {table} AS _t ON {self.same_key} WHERE {held} {fault} FROM _k.held"
            )
            if rows:
                return rows
        return 0

    def _another_value(self, column: TableColumn) -> str:
        """NULL where that is possible, and otherwise the value of another row."""
        name = self.session.quote(column.name)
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


class TriggerGuard:
    """It must be made in the load's transaction, before the table is written to."""

    def __init__(self, session: Session, label: str) -> None:
        self._session = session
        self._label = label
        self._inserted_before = self._inserted()

    def _inserted(self) -> int:
        """Child tables count too, since a trigger may pass each row on to one."""
        return int(str(self._session.query(_INSERTED.format(self._session.literal(self._session.table)))[0][0]))

    def refuse_kept(self, deleted: str) -> None:
        """`deleted` is the condition of a DELETE, in which the table is _t."""
        self._session.refuse(
            f"SELECT COUNT(*) FROM {self._session.table} AS _t WHERE {deleted}",
            lambda rows: interference(self._label, f"keeps {counted(rows, 'row')} that the load should remove"),
        )

    def refuse_skipped(self, sent: int) -> None:
        """The server's statistics spare a scan, unless they are switched off."""
        if self._inserted() - self._inserted_before < sent:
            self._session.refuse(
                f"SELECT GREATEST({sent} - COUNT(*), 0) FROM {self._session.table} WHERE age(xmin) <= 0",
                lambda rows: interference(self._label, f"keeps {counted(rows, 'new row')} out"),
            )

    def refuse_unmerged(self, upsert: Upsert, present: str) -> None:
        """Each row of the stage, _s, that has its key `present` must now be in the table, rid of its old values."""
        self._session.refuse(
            f"SELECT COUNT(*) FROM {upsert.stage} AS _s WHERE {present} "
            f"AND NOT EXISTS (SELECT FROM {self._session.table} AS _t WHERE {upsert.same_key})",
            lambda rows: interference(self._label, f"keeps {counted(rows, 'new row')} out"),
        )
        if kept := upsert.first_kept():
            column, rows = kept
            raise interference(self._label, f"keeps `{column}` from taking its new value in {counted(rows, 'row')}")
