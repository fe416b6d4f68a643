"""Parse the SQL expressions in filters and checks, and translate them to any database's dialect."""

import datetime as dt
import re
from collections.abc import Iterator, Mapping

lazy import sqlglot
lazy from sqlglot import exp

from towpath.errors import ConfigError, DataError, nearest
from towpath.values.names import fold

DATE_PARAMETER = re.compile(r"(?<!:):date\b")
ROW_MAKERS = {"explode", "unnest", "unlist", "generate_subscripts", "regexp_split_to_table"}
CLOCK_FUNCTION = re.compile(
    r"now|today|ago|cur(date|time)|(get_?)?(current_?|utc_?|local|sys)+(date|time)\w*|getdate"
    r"|(transaction|statement|clock)_timestamp|timeofday|pg_conf_load_time|pg_postmaster_start_time"
)
_CLOCK_BY_DEFAULT = {"age": 1, "unix_timestamp": 0}  # with this many arguments, they take the present for another
_CHANCE = re.compile(r"rand|uuid(v\d)?|gen_random_uuid")


def _functions(tree: exp.Expr) -> Iterator[tuple[str, exp.Func]]:
    for node in tree.find_all(exp.Func):
        yield node.name.lower() if isinstance(node, exp.Anonymous) else node.key, node


def clock_readings(tree: exp.Expr) -> Iterator[exp.Expr]:
    """Yield the parts of a statement, in any dialect, whose value depends on when it runs."""
    for name, node in _functions(tree):
        if CLOCK_FUNCTION.fullmatch(name) or _CLOCK_BY_DEFAULT.get(name) == len(node.expressions):
            yield node
    for text in tree.find_all(exp.Literal):
        is_a_time = isinstance(text.parent, exp.Cast | exp.Date | exp.Anonymous | exp.LT | exp.LTE | exp.GT | exp.GTE)
        if is_a_time and text.name.lower() in ("now", "today", "yesterday", "tomorrow"):
            yield text


class Expression:
    """An expression over one row's columns, in DuckDB's dialect, in which `:date` is the run's date."""

    def __init__(self, text: str) -> None:
        # Imported late: a pipeline without SQL should not pay a tenth of a second for it.
        self.text = text
        try:
            trees = sqlglot.parse(text, dialect="duckdb")
        except sqlglot.errors.SqlglotError:
            trees = []
        if len(trees) != 1 or not isinstance(trees[0], exp.Condition | exp.Subquery | exp.Interval | exp.AtTimeZone):
            raise ConfigError(f"`{text}` is not one SQL expression")
        self._tree: exp.Expr = trees[0]
        # Rows are filtered a batch at a time, so these would see some rows only and be quietly wrong.
        if self._tree.find(exp.AggFunc, exp.Window, exp.Query):
            raise ConfigError(f"`{text}` must look at one row only: no aggregate, window or subquery")
        functions = [name for name, _ in _functions(self._tree)]
        if ROW_MAKERS.intersection(functions):
            raise ConfigError(f"`{text}` must give one value for each row, but unnest and its like make rows")
        if self._tree.find(exp.Columns, exp.PositionalColumn):
            raise ConfigError(f"`{text}` must call its columns by their names")
        if any(mark.name != "date" for mark in self._tree.find_all(exp.Placeholder)):
            raise ConfigError(f"`{text}` has a parameter other than :date")
        self.uses_date = self._tree.find(exp.Placeholder) is not None
        self.reads_clock = any(clock_readings(self._tree))
        self.is_volatile = self.reads_clock or any(map(_CHANCE.fullmatch, functions))
        self.columns = list(
            dict.fromkeys(column.name for column in self._tree.find_all(exp.Column) if not column.table)
        )

    def sql(self, dialect: str, names: Mapping[str, str], date: dt.date) -> str:
        """Return the expression in `dialect`. `names` maps each available column to the SQL that reads it."""
        known = {fold(name): sql for name, sql in names.items()}
        tree = exp.paren(self._tree)
        for column in [each for each in tree.find_all(exp.Column) if not each.table]:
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
    """Quote an identifier as standard SQL does."""
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    """Quote a string as standard SQL does."""
    return "'" + text.replace("'", "''") + "'"
