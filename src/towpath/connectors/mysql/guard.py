"""Whether a merge took effect. A MySQL trigger cannot skip a row, but it can change its key or keep an old value."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from towpath.connectors.mysql.work_tables import ROW_ID
from towpath.core import Guard, TableColumn
from towpath.errors import DataError, counted
lazy from towpath.connectors.mysql.session import MySqlSession


class MergeGuard(Guard):
    """It checks every merge, since only a login with the TRIGGER privilege is sure to be shown a table's triggers."""

    def __init__(self, session: MySqlSession) -> None:
        self._session = session

    @contextmanager
    def watching_upsert(
        self, stage: str, same_key: str, key: Sequence[str], updated: Sequence[TableColumn]
    ) -> Iterator[None]:
        yield
        session, sql = self._session, self._session.sql
        if session.is_on_stand_in:
            return
        values = ([sql.comparable(f"{row}.{sql.quote(c.name)}", c.type) for row in ("_t", "_s")] for c in updated)
        same = " AND ".join([same_key, *map(" <=> ".join, values)])
        present = " AND ".join(f"{name} IS NOT NULL" for name in key)
        session.refuse(
            f"SELECT (SELECT COUNT(*) FROM {stage} WHERE {present}) - COUNT(DISTINCT _s.{ROW_ID}) "
            f"FROM {stage} AS _s JOIN {session.table} AS _t ON {same}",
            lambda rows: DataError(
                f"A trigger on {session.key} changes the values that were loaded in {counted(rows, 'row')}. "
                "Change the trigger, or leave the columns that it sets out of the load."
            ),
        )
