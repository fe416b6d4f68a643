"""Turn assertions into queries that count the failing rows, each with its error."""

import re
from collections.abc import Callable, Iterator
from functools import partial

from towpath.core.session import Refusal
from towpath.dataform.actions import Action
from towpath.errors import DataError, counted

_CONDITION = re.compile(r"SELECT\s+'((?:[^'\\]|\\.)*)' AS failing_row_condition", re.DOTALL)


def _conditions(assertion: Action) -> Iterator[tuple[str, str]]:
    """Yield each condition and its query. Core joins a table's conditions into one, which hides which failed."""
    query = assertion.query()
    if "parentAction" not in assertion.given:
        yield assertion.file, query
    elif key := re.search(r"index_row_count.*GROUP BY (.*?)\s*\) AS data", query, re.DOTALL):
        yield f"uniqueKey: {key[1]}", query
    else:
        for part in re.split(r"\s*UNION ALL\s*(?=SELECT\s+'(?:[^'\\]|\\.)*' AS failing_row_condition)", query):
            found = _CONDITION.match(part)
            condition = re.sub(r"\\(.)", r"\1", found[1]) if found else "?"
            column = re.fullmatch(r"(\S+) IS NOT NULL", condition)
            yield f"nonNull: {column[1]}" if column else f"rowConditions: {condition}", part


def checks_of(assertion: Action, model: Action | None, shown: Callable[[str], str]) -> Iterator[tuple[str, Refusal]]:
    """Yield each check's query and error. `shown` rewrites a query so that people can run it to see the rows."""

    def refusal(what: str, query: str, rows: int) -> Exception:
        effect = f"{model} was not published: its assertion" if model else "The assertion"
        message = f"{effect} {assertion} ({what}) finds {counted(rows, 'row')}."
        return DataError(message, f"To see them:\n{shown(query)}")

    for what, query in _conditions(assertion):
        yield f"SELECT COUNT(*) FROM ({query}) AS failing", partial(refusal, what, query)
