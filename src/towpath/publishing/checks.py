"""A pipeline's checks as queries that count what is wrong."""

import datetime as dt
from collections.abc import Iterator, Mapping
from functools import partial

from towpath.config.destinations import Checks
from towpath.databases.base import Refusal
from towpath.errors import CheckError, DataError, counted, nearest
from towpath.sql import Expression
from towpath.values.names import fold


def violations(
    checks: Checks, label: str, table: str, columns: Mapping[str, str], dialect: str, date: dt.date
) -> Iterator[tuple[str, Refusal]]:
    """`columns` maps each of the table's columns to its SQL."""
    known = {fold(name): sql for name, sql in columns.items()}

    def column(name: str) -> str:
        if fold(name) not in known:
            raise DataError(f"A check names `{name}`, which is no column of {label}.", nearest(name, columns))
        return known[fold(name)]

    def failure(check: str, noun: str, fault: str, count: int) -> Exception:
        return CheckError(f"{label} fails the check `{check}`: {counted(count, noun)} would {fault}.")

    for name in checks.non_null:
        count = f"SELECT COUNT(*) FROM {table} WHERE {column(name)} IS NULL"
        yield count, partial(failure, f"non_null: {name}", "row", "be NULL")
    if checks.unique_key:
        key = ", ".join(map(column, checks.unique_key))
        count = f"SELECT COUNT(*) FROM (SELECT 1 AS one FROM {table} GROUP BY {key} HAVING COUNT(*) > 1) AS repeats"
        yield count, partial(failure, f"unique_key: {', '.join(checks.unique_key)}", "key", "be repeated")
    for condition in checks.row_conditions:
        count = f"SELECT COUNT(*) FROM {table} WHERE NOT {Expression(condition).sql(dialect, columns, date)}"
        yield count, partial(failure, f"row_conditions: {condition}", "row", "break it")
