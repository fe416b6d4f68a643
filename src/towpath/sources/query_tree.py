"""What the syntax of a user's query says about its rows. One that sqlglot cannot parse is judged cautiously."""

import re
from collections.abc import Collection
from contextlib import suppress

import sqlglot
from sqlglot import exp

from towpath.sql import CLOCK_FUNCTION, clock_readings
from towpath.values.names import fold


class QueryTree:
    def __init__(self, query: str, dialect: str) -> None:
        self._query = query
        self._tree: exp.Expr | None = None
        with suppress(sqlglot.errors.SqlglotError, RecursionError):
            self._tree = next(filter(None, sqlglot.parse(query, dialect)), None)

    def _stamps(self) -> list[exp.Expr]:
        selected = self._tree.selects if isinstance(self._tree, exp.Select) else []
        return [each for each in selected if any(clock_readings(each)) and not each.find(exp.Column, exp.Query)]

    @property
    def stamps(self) -> set[str]:
        """The columns that hold only the time of reading, such as `now() AS loaded_at`."""
        return {fold(each.alias_or_name) for each in self._stamps()}

    def reads_clock(self, cursor: str) -> bool:
        """Whether a row behind the cursor can appear or change as time passes. A bound on the cursor itself cannot."""
        if self._tree is None:
            return any(map(CLOCK_FUNCTION.fullmatch, re.findall(r"\w+", self._query.lower())))
        stamped = {id(node) for each in self._stamps() for node in clock_readings(each)}
        for node in clock_readings(self._tree):
            test = node.find_ancestor(exp.Predicate)
            is_a_condition = test and isinstance(test.find_ancestor(exp.Where, exp.Select), exp.Where)
            compared = {fold(each.name) for each in test.find_all(exp.Column)} if test and is_a_condition else set()
            if id(node) not in stamped and compared != {fold(cursor)}:
                return True
        return False

    def is_ordered_within(self, key: Collection[str]) -> bool:
        """Whether its ORDER BY says which of two rows with one key comes last."""
        order = self._tree.args.get("order") if self._tree else None
        return bool(order and {fold(each.name) for each in order.find_all(exp.Column)} - set(key))
