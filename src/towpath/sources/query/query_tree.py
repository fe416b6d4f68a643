"""What the syntax of a user's query says about its rows. One that sqlglot cannot parse is judged cautiously."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress

import sqlglot
from sqlglot import exp
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers

from towpath.sources.query.statements import tables_in
from towpath.values.names import fold
from towpath.values.sql import CLOCK_FUNCTION, clock_readings


class QueryTree:
    def __init__(self, query: str, dialect: str, is_used: Callable[[str], bool] = lambda _: False) -> None:
        """`is_used` says whether a filter or the key depends on one of the query's columns."""
        self._query, self._dialect, self._is_used = query, dialect, is_used
        self._tree: exp.Expr | None = None
        with suppress(sqlglot.errors.SqlglotError, RecursionError):
            self._tree = next(filter(None, sqlglot.parse(query, dialect)), None)
        if isinstance(self._tree, exp.Create):  # as DuckDB gives a view's definition
            self._tree = self._tree.expression

    @property
    def tables(self) -> set[tuple[str, str]]:
        """The schema, which may be empty, and the name of each table or view that it reads."""
        if self._tree is None:
            return {(schema, name) for schema, name in (each.split(".") for each in tables_in(self._query))}
        normalised = normalize_identifiers(self._tree.copy(), dialect=self._dialect)
        return {(each.db, each.name) for each in normalised.find_all(exp.Table) if each.name}

    def expressions_behind(self, column: str) -> list[str]:
        """Those that the query, at any depth, selects under this name or under a name that they use."""
        selects = [each for each in self._tree.find_all(exp.Select) if each.args.get("from_")] if self._tree else []
        aliases = [each for select in selects for each in select.selects if isinstance(each, exp.Alias)]
        names, found = [column], set()
        for name in names:  # which grows
            for expression in (each.this.copy() for each in aliases if fold(each.alias) == name):
                for used in expression.find_all(exp.Column):
                    used.set("table", None)
                    names += [fold(used.name)] if fold(used.name) not in names else []
                found.add(expression.sql(comments=False, normalize=True))
        return sorted(found - {column})

    def _stamps(self) -> list[exp.Expr]:
        if not isinstance(self._tree, exp.Select):
            return []
        named = {fold(each.name) for each in self._tree.find_all(exp.Column)}  # some dialects let WHERE use an alias
        return [
            each
            for each in self._tree.selects
            if any(clock_readings(each))
            and not each.find(exp.Column, exp.Query)
            and each.alias
            and not (fold(each.alias) in named or self._is_used(fold(each.alias)))
        ]

    @property
    def stamps(self) -> set[str]:
        """The columns that hold only the time of reading, such as `now() AS loaded_at`, and that nothing depends on."""
        return {fold(each.alias) for each in self._stamps()}

    def reads_clock(self, cursor: str) -> bool:
        """Whether a row behind the cursor can appear or change as time passes."""
        if self._tree is None:
            return any(map(CLOCK_FUNCTION.fullmatch, re.findall(r"\w+", self._query.lower())))
        harmless = {id(node) for each in [*self._stamps(), *self._bounds(cursor)] for node in clock_readings(each)}
        return any(id(node) not in harmless for node in clock_readings(self._tree))

    def _bounds(self, cursor: str) -> Iterator[exp.Expr]:
        """The conditions that bound the cursor itself for every row, so that rows appear in the cursor's order."""
        if not (isinstance(self._tree, exp.Select) and (where := self._tree.args.get("where"))):
            return
        for term in _terms(where.this):
            columns = list(term.find_all(exp.Column))
            if (
                isinstance(term, exp.LT | exp.LTE | exp.GT | exp.GTE | exp.EQ | exp.Between)
                and len(columns) == 1
                and not term.find(exp.Query)
                and _rises_with(columns[0], term)
                and any(_selects_as(each, columns[0], cursor) for each in self._tree.selects)
            ):
                yield term


def _terms(condition: exp.Expr) -> list[exp.Expr]:
    """The conditions that AND joins."""
    bare = condition.unnest()
    return [*_terms(bare.left), *_terms(bare.right)] if isinstance(bare, exp.And) else [bare]


def _rises_with(column: exp.Column, comparison: exp.Expr) -> bool:
    """Whether the column is compared as it is, as its day, or moved by an interval."""
    node = column.parent
    while node is not None and node is not comparison:
        is_its_day = isinstance(node, exp.Date | exp.TsOrDsToDate) or (type(node) is exp.Cast and node.is_type("date"))
        is_moved = isinstance(node, exp.Add | exp.Sub) and isinstance(node.right, exp.Interval)
        if not (is_its_day or is_moved or isinstance(node, exp.Paren)):
            return False
        node = node.parent
    return True


def _selects_as(selected: exp.Expr, column: exp.Column, name: str) -> bool:
    """Whether an item of the select list gives the column under that name."""
    given = selected.unalias()
    if not isinstance(given, exp.Column | exp.Star):
        return False
    if given.text("table") and column.table and fold(given.text("table")) != fold(column.table):
        return False
    if given.is_star:
        return fold(column.name) == fold(name)
    return fold(given.name) == fold(column.name) and fold(selected.alias_or_name) == fold(name)
