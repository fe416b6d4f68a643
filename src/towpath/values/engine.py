"""Evaluate SQL expressions over Arrow columns, in an in-memory DuckDB."""

from functools import cache
from typing import Any

import pyarrow as pa
lazy import duckdb

from towpath.values.arrays import whole


class EvaluationError(Exception):
    """Holds DuckDB's own message, which may quote a value."""


@cache
def _connection() -> Any:
    return duckdb.connect(config={"autoinstall_known_extensions": False, "enable_external_access": False})


def evaluate(expression: str, rows: pa.Table, timezone: str = "UTC", *, is_users: bool = False) -> pa.Array:
    """Return one value for each row, in order. A user's expression is refused if it makes or combines rows."""
    with _connection().cursor() as cursor:
        cursor.execute("SET TimeZone = ?", [timezone])
        cursor.register("given", rows)
        try:
            if is_users:  # DuckDB binds no such function in a WHERE clause, whatever it is called
                cursor.execute(f"DESCRIBE SELECT 1 FROM given WHERE ({expression}) IS NULL").fetchall()
            return whole(cursor.sql(f"SELECT {expression} FROM given").to_arrow_table().column(0))
        except (duckdb.Error, pa.ArrowException, OSError) as error:  # Arrow relays what fails while it streams
            raise EvaluationError(str(error).split("\n\nLINE ")[0]) from None


def evaluate_on(expression: str, values: pa.Array) -> pa.Array:
    """Evaluate an expression that refers to the values as `v`."""
    return evaluate(expression, pa.table({"v": values}))
