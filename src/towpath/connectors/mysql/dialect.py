"""MySQL's SQL, in which text is compared exactly whatever its column's collation."""

import re
from collections.abc import Callable, Iterable, Mapping

import pyarrow as pa

from towpath.connectors.mysql.columns import quote
from towpath.connectors.mysql.types import IN_UTC, sql_type
from towpath.connectors.mysql.work_tables import ROW_ID
from towpath.core import Dialect, TableColumn
from towpath.values.sql import literal
from towpath.values.types import TYPES

_UNMATCHED = re.compile(r"FROM (`[^`]+`\.`\w+`) AS _s WHERE NOT EXISTS \(SELECT 1 FROM (`[^`]+`\.`[^`]+`) AS _t WHERE")


class MySqlDialect(Dialect):
    name = "mysql"
    now = "UTC_TIMESTAMP(6)"

    def __init__(self, collation: str = "utf8mb4_0900_bin", columns: Iterable[TableColumn] = ()) -> None:
        """`columns` is a view of the table's, which may grow."""
        self._collation, self._columns = collation, columns

    def column_type(self, type: pa.DataType) -> str:
        return sql_type(type, self._collation)

    def quote(self, name: str) -> str:
        return quote(name)

    def literal(self, text: str) -> str:
        return literal(text.replace("\\", "\\\\"))

    def as_text(self, value: str) -> str:
        return f"CAST({value} AS CHAR)"

    def trim_start(self, value: str, characters: str) -> str:
        return f"REGEXP_REPLACE({self.exact(value, pa.string())}, '^[{characters}]+', '')"

    def comparable(self, value: str, type: pa.DataType) -> str:
        return self.exact(value, pa.string()) if type in (pa.string(), TYPES["json"]) else value

    def exact(self, column: str, type: pa.DataType) -> str:
        if type == pa.string():
            return f"(CONVERT({column} USING utf8mb4) COLLATE {self._collation})"
        return _in_own_zone(column) if type == TYPES["timestamp"] and self._is_in_utc(column) else column

    def _is_in_utc(self, column: str) -> bool:
        names = (quote(each.name) for each in self._columns if self.column_type(each.declared).endswith(IN_UTC))
        return any(column in (name, f"_t.{name}", f"_s.{name}") for name in names)

    def same_key(self, left: str, right: str, type: pa.DataType) -> str:
        """Only the plain comparison can use an index."""
        plainly = f"{left} = {right}"
        return f"{plainly} AND {super().same_key(left, right, type)}" if type == pa.string() else plainly

    def highest_first(self, column: str) -> str:
        return f"{column} DESC"

    def insert(self, table: str, columns: Iterable[str], select: str) -> str:
        """For NOT EXISTS, MariaDB scans a table that has no index once for each row. A join can use the stage's."""
        joined = rf"FROM \1 AS _s WHERE _s.{ROW_ID} NOT IN (SELECT _s.{ROW_ID} FROM \1 AS _s JOIN \2 AS _t ON"
        return super().insert(table, columns, _UNMATCHED.sub(joined, select))

    def update_from(self, table: str, values: Mapping[str, str], stage: str, matches: str) -> str:
        changes = ", ".join(f"_t.{column} = {value}" for column, value in values.items())
        return f"UPDATE {table} AS _t JOIN {stage} AS _s SET {changes} WHERE {matches}"

    def delete_where(self, table: str, condition: Callable[[str], str]) -> str:
        return f"DELETE _t FROM {table} AS _t WHERE {condition('_t')}"

    def delete_in(self, table: str, column: str, select: str) -> str:
        """DISTINCT makes the server finish reading before it deletes, without which it refuses to do both."""
        return f"DELETE _d FROM {table} AS _d JOIN (SELECT DISTINCT * FROM ({select}) AS _a) AS _b USING ({column})"


def _in_own_zone(column: str) -> str:
    """Show a DATETIME in UTC as a TIMESTAMP is shown. CONVERT_TZ leaves a time outside TIMESTAMP's years as it is."""
    near = f"LEAST(GREATEST({column}, CAST('1971-01-01' AS DATETIME)), CAST('2038-01-01' AS DATETIME))"
    return f"({column} + INTERVAL TIMESTAMPDIFF(SECOND, {near}, CONVERT_TZ({near}, '+00:00', @@time_zone)) SECOND)"
