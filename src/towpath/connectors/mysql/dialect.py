"""MySQL's SQL, in which text is compared exactly whatever its column's collation."""

import re
from collections.abc import Callable, Iterable, Mapping

import pyarrow as pa

from towpath.connectors.mysql.columns import quote
from towpath.connectors.mysql.types import sql_type
from towpath.connectors.mysql.work_tables import ROW_ID
from towpath.core.dialect import Dialect
from towpath.values.sql import literal
from towpath.values.types import TYPES

_UNMATCHED = re.compile(r"FROM (`[^`]+`\.`\w+`) AS _s WHERE NOT EXISTS \(SELECT 1 FROM (`[^`]+`\.`[^`]+`) AS _t WHERE")


class MySqlDialect(Dialect):
    name = "mysql"
    now = "UTC_TIMESTAMP(6)"

    def __init__(self, collation: str = "utf8mb4_0900_bin") -> None:
        self._collation = collation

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
        return self.exact(value, pa.string() if type == TYPES["json"] else type)

    def exact(self, column: str, type: pa.DataType) -> str:
        return f"(CONVERT({column} USING utf8mb4) COLLATE {self._collation})" if type == pa.string() else column

    def same_key(self, left: str, right: str, type: pa.DataType) -> str:
        """Only the plain comparison can use an index."""
        exactly = super().same_key(left, right, type)
        return f"{left} = {right} AND {exactly}" if type == pa.string() else exactly

    def from_stage(self, column: str, type: pa.DataType) -> str:
        """A stage has the table's collations, which `replace_where` must not go by."""
        return self.exact(column, type)

    def highest_first(self, column: str) -> str:
        return f"{column} DESC"

    def insert(self, table: str, columns: Iterable[str], select: str) -> str:
        """For NOT EXISTS, MariaDB scans a table that has no index once for each row. A join can use the stage's."""
        joined = rf"FROM \1 AS _s WHERE _s.{ROW_ID} NOT IN (SELECT _s.{ROW_ID} FROM \1 AS _s JOIN \2 AS _t ON"
        return super().insert(table, columns, _UNMATCHED.sub(joined, select))

    def update_from(self, table: str, values: Mapping[str, str], stage: str, matches: str) -> str:
        changes = ", ".join(f"_t.{column} = {value}" for column, value in values.items())
        return f"UPDATE {table} AS _t JOIN {stage} AS _s ON {matches} SET {changes}"

    def delete_where(self, table: str, condition: Callable[[str], str]) -> str:
        return f"DELETE _t FROM {table} AS _t WHERE {condition('_t')}"

    def delete_in(self, table: str, column: str, select: str) -> str:
        """DISTINCT makes the server finish reading before it deletes, without which it refuses to do both."""
        return f"DELETE _d FROM {table} AS _d JOIN (SELECT DISTINCT * FROM ({select}) AS _a) AS _b USING ({column})"
