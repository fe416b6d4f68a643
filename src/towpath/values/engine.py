"""DuckDB in memory, as a calculator over Arrow columns."""

from functools import cache
from typing import Any

import pyarrow as pa

from towpath.values.arrays import whole


class EvaluationError(Exception):
    """DuckDB's complaint, which may quote a value."""


@cache
def _calculator() -> Any:
    import duckdb

    return duckdb.connect(config={"autoinstall_known_extensions": False, "enable_external_access": False})


def evaluate(expression: str, rows: pa.Table, timezone: str = "UTC") -> pa.Array:
    """One value for each row, in order."""
    import duckdb

    with _calculator().cursor() as cursor:
        cursor.execute("SET TimeZone = ?", [timezone])
        cursor.register("given", rows)
        try:
            return whole(cursor.sql(f"SELECT {expression} FROM given").to_arrow_table().column(0))
        except (duckdb.Error, pa.ArrowException, OSError) as error:  # Arrow relays what fails while it streams
            raise EvaluationError(str(error).split("\n\nLINE ")[0]) from None


def evaluate_on(expression: str, values: pa.Array) -> pa.Array:
    """`expression` calls its one column v."""
    return evaluate(expression, pa.table({"v": values}))
