"""Whether a PostgreSQL table with triggers or rules did what it was told. Those can skip any row without an error."""

from collections.abc import Mapping

from towpath.databases.base import Session
from towpath.errors import DataError, counted

_REMEDY = "Change or disable it, or load into another table."
_INSERTED = """
WITH RECURSIVE tree(id) AS (SELECT {}::regclass::oid UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = id)
SELECT SUM(pg_stat_get_xact_tuples_inserted(id))::bigint FROM tree"""


def interference(table: str, effect: str) -> DataError:
    return DataError(f"A trigger or rule on {table} {effect}. {_REMEDY}")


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

    def refuse_unmerged(self, stage: str, present: str, same_key: str, identical: Mapping[str, str]) -> None:
        """Each row of the stage, _s, that has its key `present` must now be in the table, _t, with its values.

        `identical` has the condition for that, for each column.
        """
        session = self._session
        differences = [f"{each} IS NOT TRUE" for each in identical.values()]
        counts = ", ".join(f"COUNT(*) FILTER (WHERE {each})" for each in ["_t.ctid IS NULL", *differences])
        ((missing, *different),) = session.query(
            f"SELECT {counts} FROM {stage} AS _s LEFT JOIN {session.table} AS _t ON {same_key} WHERE {present}"
        )
        if missing:
            raise interference(self._label, f"keeps {counted(int(str(missing)), 'new row')} out")
        for column, rows in zip(identical, different, strict=True):
            if rows:
                raise DataError(
                    f"A trigger or rule on {self._label} keeps `{column}` from taking its new value in "
                    f"{counted(int(str(rows)), 'row')}. {_REMEDY}"
                )
