"""Check that an incremental's `uniqueKey` identifies its rows, with queries that count what is wrong."""

from collections.abc import Iterator, Sequence
from functools import partial

from towpath.core.database import Refusal
from towpath.dataform.actions import Action
from towpath.errors import DataError, counted


def _refusal(model: Action, problem: str, noun: str, count: int) -> DataError:
    return DataError(f"{model} was not published: {problem.replace('<count>', counted(count, noun))}")


def _repeats(rows: str, key: Sequence[str]) -> str:
    groups = f"SELECT 1 AS one FROM {rows} GROUP BY {', '.join(key)} HAVING COUNT(*) > 1"
    return f"SELECT COUNT(*) FROM ({groups}) AS repeats"


def checks_of_new_rows(model: Action, key: Sequence[str], rows: str) -> Iterator[tuple[str, Refusal]]:
    """A NULL never matches, so each run would add its row again. A merge would insert every row of a repeated key."""
    for name in key:
        problem = (
            f"{name}, of its uniqueKey, is NULL in <count> of its query, which no later run could match. "
            "Give them a value with COALESCE, or leave them out."
        )
        yield f"SELECT COUNT(*) FROM {rows} WHERE {name} IS NULL", partial(_refusal, model, problem, "row")
    problem = (
        f"its new rows repeat <count> of its uniqueKey, {', '.join(key)}. "
        "Keep one row for each, or add a column to the key."
    )
    yield _repeats(rows, key), partial(_refusal, model, problem, "value")


def checks_of_old_rows(
    model: Action, key: Sequence[str], stage: str, scope: Sequence[str], match: str
) -> Iterator[tuple[str, Refusal]]:
    """The table may have been built with another key. Only the rows that the merge would read are looked at."""
    remedy = "Delete those rows, or run with --full-refresh."
    missing = " OR ".join(f"DATAFORM_DEST.{name} IS NULL" for name in key)
    where = " AND ".join([f"({missing})", *(each for each in scope if "DATAFORM_SOURCE" not in each.upper())])
    problem = f"its uniqueKey, {', '.join(key)}, has a NULL in <count> already in the table. {remedy}"
    query = f"SELECT COUNT(*) FROM {model.sql} AS DATAFORM_DEST WHERE {where}"
    yield query, partial(_refusal, model, problem, "row")
    matches = f"{model.sql} AS DATAFORM_DEST, {stage} AS DATAFORM_SOURCE WHERE {match}"
    problem = f"the table already has several rows for <count> of its uniqueKey, {', '.join(key)}. {remedy}"
    yield _repeats(matches, [f"DATAFORM_SOURCE.{name}" for name in key]), partial(_refusal, model, problem, "value")
