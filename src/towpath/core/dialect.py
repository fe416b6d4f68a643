"""A database's SQL as text. The defaults are standard SQL, and a connector overrides what differs.

In every statement, _t is the table and _s is the stage. A plainer alias could also be a column's name.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping

import pyarrow as pa

from towpath.values.sql import literal, quoted


class Dialect(ABC):
    name: str  # sqlglot's name for it, by which the conditions in checks are translated
    now = "CURRENT_TIMESTAMP"

    @abstractmethod
    def column_type(self, type: pa.DataType) -> str:
        """Return the SQL type of a new column for values of this type."""

    def quote(self, name: str) -> str:
        return quoted(name)

    def literal(self, text: str) -> str:
        return literal(text)

    def as_text(self, value: str) -> str:
        return f"CAST({value} AS VARCHAR)"

    def trim_start(self, value: str, characters: str) -> str:
        """Return the text without any of these letters and digits at its start."""
        return f"LTRIM({value}, {self.literal(characters)})"

    def comparable(self, value: str, type: pa.DataType) -> str:
        """Return a form of the value that `=` and GROUP BY take, and find equal only if the values are identical."""
        return value

    def exact(self, column: str, type: pa.DataType) -> str:
        """Return the column as keys and checks compare it. Override this if text ignores case or trailing spaces."""
        return column

    def as_key(self, column: str, type: pa.DataType) -> str:
        """Return the column as a merge matches and groups it. Unlike `exact`, it need not keep the column's value."""
        return self.exact(column, type)

    def same_key(self, left: str, right: str, type: pa.DataType) -> str:
        return f"{self.as_key(left, type)} = {self.as_key(right, type)}"

    def from_stage(self, column: str, type: pa.DataType) -> str:
        """Return a staged column as its own type. Override this if a stage holds some types as others."""
        return column

    def highest_first(self, column: str) -> str:
        return f"{column} DESC NULLS LAST"

    def insert(self, table: str, columns: Iterable[str], select: str) -> str:
        """It must also fill a column that would otherwise number itself."""
        return f"INSERT INTO {table} ({', '.join(columns)}) {select}"

    def update_from(self, table: str, values: Mapping[str, str], stage: str, matches: str) -> str:
        changes = ", ".join(f"{column} = {value}" for column, value in values.items())
        return f"UPDATE {table} AS _t SET {changes} FROM {stage} AS _s WHERE {matches}"

    def delete_all(self, table: str) -> str:
        """Readers must go on seeing the rows until the commit, which rules out TRUNCATE in most databases."""
        return f"DELETE FROM {table}"

    def delete_where(self, table: str, condition: Callable[[str], str]) -> str:
        """`condition` is given the name by which it can refer to the table."""
        return f"DELETE FROM {table} AS _t WHERE {condition('_t')}"

    def delete_in(self, table: str, column: str, select: str) -> str:
        """`select` may read the same table."""
        return f"DELETE FROM {table} WHERE {column} IN ({select})"
