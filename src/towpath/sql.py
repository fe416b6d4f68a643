"""The SQL expressions that users write in filters and checks: one dialect in, any database's out."""

from __future__ import annotations

import datetime as dt
from collections.abc import Mapping
from typing import TYPE_CHECKING

from towpath.errors import ConfigError, DataError, nearest
from towpath.values.names import fold

if TYPE_CHECKING:
    from sqlglot import exp


class Expression:
    """An expression over one row's columns, in DuckDB's dialect, in which `:date` is the run's date."""

    def __init__(self, text: str) -> None:
        # Imported late: a pipeline without SQL should not pay a tenth of a second for it.
        import sqlglot
        from sqlglot import exp

        self.text = text
        try:
            trees = sqlglot.parse(text, dialect="duckdb")
        except sqlglot.errors.SqlglotError:
            trees = []
        if len(trees) != 1 or not isinstance(trees[0], exp.Condition | exp.Subquery | exp.Interval | exp.AtTimeZone):
            raise ConfigError(f"`{text}` is not one SQL expression")
        self._tree: exp.Expr = trees[0]
        # Rows are filtered a part at a time, so these would see some rows only and be quietly wrong.
        if self._tree.find(exp.AggFunc, exp.Window, exp.Query):
            raise ConfigError(f"`{text}` must look at one row only: no aggregate, window or subquery")
        if any(mark.name != "date" for mark in self._tree.find_all(exp.Placeholder)):
            raise ConfigError(f"`{text}` has a parameter other than :date")
        self.uses_date = self._tree.find(exp.Placeholder) is not None
        self.columns = list(dict.fromkeys(column.name for column in self._columns(self._tree)))

    @staticmethod
    def _columns(tree: exp.Expr) -> list[exp.Column]:
        from sqlglot import exp

        return [column for column in tree.find_all(exp.Column) if not column.table]

    def sql(self, dialect: str, names: Mapping[str, str], date: dt.date) -> str:
        """The expression in `dialect`. `names` maps each column there is to the SQL that reads it."""
        import sqlglot
        from sqlglot import exp

        known = {fold(name): sql for name, sql in names.items()}
        tree = exp.paren(self._tree)
        for column in self._columns(tree):
            if fold(column.name) not in known:
                raise DataError(
                    f"`{self.text}` uses `{column.name}`, which is no column. {nearest(column.name, names)}"
                )
            column.replace(sqlglot.parse_one(known[fold(column.name)], dialect=dialect))
        for mark in list(tree.find_all(exp.Placeholder)):
            mark.replace(exp.cast(exp.Literal.string(date.isoformat()), "date"))
        try:
            return tree.sql(dialect=dialect, comments=False, unsupported_level=sqlglot.ErrorLevel.RAISE)
        except sqlglot.errors.UnsupportedError as error:
            raise ConfigError(f"`{self.text}` cannot be said in {dialect}'s SQL: {error}") from None


def quoted(name: str) -> str:
    """A name in standard SQL."""
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    """A text in standard SQL."""
    return "'" + text.replace("'", "''") + "'"
