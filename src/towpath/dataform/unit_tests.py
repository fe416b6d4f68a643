"""Run Dataform's unit tests on DuckDB."""

from collections.abc import Mapping
from typing import Any

import duckdb

from towpath.connectors.duckdb.file import duckdb_errors
from towpath.dataform.translation import Translator
from towpath.errors import DataError
from towpath.values.names import fold


def failure_of(test: Mapping[str, str]) -> str | None:
    """Return why the test fails, or None if it passes. Rows are compared in order, and columns by name."""
    try:
        got, expected = (_rows(test[key]) for key in ("testQuery", "expectedOutputQuery"))
    except DataError as error:
        return error.in_full()
    if len(got) != len(expected):
        return f"it gives {len(got):,} rows, where {len(expected):,} are expected"
    for number, (row, wanted) in enumerate(zip(got, expected, strict=True), 1):
        if row.keys() != wanted.keys():
            return f"it gives the columns {', '.join(row)}, where {', '.join(wanted)} are expected"
        for name, value in row.items():
            if not _same(value, wanted[name]):
                return f"row {number}, column `{name}`: {value!r}, where {wanted[name]!r} is expected"
    return None


def _same(value: Any, wanted: Any) -> bool:
    """A literal such as 0.1 is a float in BigQuery, but a decimal in DuckDB."""
    is_float = {type(value).__name__, type(wanted).__name__} == {"float", "Decimal"}
    return bool(float(value) == float(wanted) if is_float else value == wanted)


def _rows(query: str) -> list[dict[str, Any]]:
    with duckdb_errors("The test"), duckdb.connect(config={"enable_external_access": False}) as connection:
        connection.execute("SET TimeZone = 'UTC'")
        rows = connection.sql(Translator(lambda _: ()).query(query)).to_arrow_table().to_pylist()
    return [{fold(name): value for name, value in row.items()} for row in rows]
