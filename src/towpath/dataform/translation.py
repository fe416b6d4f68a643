"""Translate BigQuery's SQL to DuckDB's, and refuse whatever would not mean the same there."""

import logging
import re
from collections.abc import Callable, Collection

import sqlglot
from sqlglot import exp

from towpath.dataform.rewrites import duckdb_sql, refusal, rewritten
from towpath.dataform.scripts import statements, words
from towpath.errors import DataError

logging.getLogger("sqlglot").setLevel(logging.ERROR)
_PLAIN = ("SELECT", "WITH", "(", "FROM", "INSERT", "UPDATE", "DELETE", "MERGE", "TRUNCATE", "CREATE", "DROP", "ALTER")
_RIGHTS = ("GRANT", "REVOKE")  # a DuckDB file has no users
_STORAGE = (exp.PartitionedByProperty, exp.Cluster, exp.ClusterProperty)
# These are translated, but into something that gives other results.
_MISTRANSLATED = (exp.FarmFingerprint, exp.SafeFunc, exp.Parameter, exp.Format, exp.Version)


class Translator:
    """Translates one script, remembering its variables and temporary functions."""

    def __init__(self, columns_of: Callable[[str], Collection[str]]) -> None:
        """`columns_of` takes a table's name in DuckDB's SQL."""
        self._columns_of = columns_of
        self._variables: dict[str, str] = {}  # with their types, where given
        self._functions: set[str] = set()

    def script(self, sql: str) -> list[str]:
        return [each for statement in statements([sql]) for each in self._statement(statement)]

    def query(self, sql: str) -> str:
        return self._generated(self._parsed(sql))

    def _statement(self, sql: str) -> list[str]:
        first = words(sql[:200])[0]
        if first in _RIGHTS:
            return []
        if first == "DECLARE":
            return self._declaration(sql)
        if first == "SET" and (found := re.fullmatch(r"SET\s+(\w+)\s*=(.*)", sql, re.I | re.S)):
            if found[1].lower() not in self._variables:
                raise DataError(f"the variable `{found[1]}` is set but not declared.")
            return [self._assignment(found[1].lower(), self.query(f"SELECT {found[2]}"))]
        if first not in _PLAIN:
            raise refusal(sql)
        return [self.query(sql)]

    def _declaration(self, sql: str) -> list[str]:
        if not (found := re.fullmatch(r"DECLARE\s+(\w+(?:\s*,\s*\w+)*)\b(.*?)(?:\bDEFAULT\b(.*))?", sql, re.I | re.S)):
            raise refusal(sql)
        names, value = re.findall(r"\w+", found[1].lower()), self.query(f"SELECT {found[3] or 'NULL'}")
        type = found[2].strip() and self.query(f"CAST(NULL AS {found[2]})").removeprefix("CAST(NULL AS ")[:-1]
        self._variables |= dict.fromkeys(names, type)
        return [self._assignment(name, value) for name in names]

    def _assignment(self, name: str, query: str) -> str:
        type = self._variables[name]
        return f'SET VARIABLE "{name}" = ' + (f"CAST(({query}) AS {type})" if type else f"({query})")

    def _parsed(self, sql: str) -> exp.Expr:
        try:
            return sqlglot.parse_one(sql, dialect="bigquery")
        except sqlglot.errors.ParseError as error:
            fault = error.errors[0] if error.errors else {}
            before, after = fault.get("start_context", "")[-40:], fault.get("end_context", "")[:20]
            near = " ".join(f"{before}{fault.get('highlight', '')}{after}".split())
            raise DataError(f"its SQL cannot be translated for DuckDB, near `{near}`.") from None
        except sqlglot.errors.TokenError:
            raise DataError("its SQL has a quote that is never closed.") from None

    def _generated(self, tree: exp.Expr) -> str:
        if isinstance(tree, exp.Create) and isinstance(tree.this, exp.UserDefinedFunction):
            if tree.find(exp.LanguageProperty):
                raise refusal(f"CREATE FUNCTION {tree.this.name} LANGUAGE js")
            self._functions.add(tree.this.this.name.lower())
        for node in list(tree.walk()):
            self._adapt(node)
        for column in list(tree.find_all(exp.Column)) if self._variables else ():
            self._bind(column, tree)
        try:
            for node in reversed(list(tree.walk(bfs=False))[1:]):
                if sql := rewritten(node):
                    node.replace(exp.Var(this=sql))
            return duckdb_sql(tree)
        except sqlglot.errors.UnsupportedError as error:
            raise DataError(f"it cannot run on DuckDB with the meaning that it has in BigQuery: {error}") from None

    def _adapt(self, node: exp.Expr) -> None:
        is_unknown = isinstance(node, exp.Anonymous) and not isinstance(node.parent, exp.Dot | exp.Table)
        if isinstance(node, (exp.Command, *_MISTRANSLATED)) or (
            is_unknown and node.name.lower() not in self._functions
        ):
            raise refusal(node.sql("bigquery"))
        if isinstance(node, exp.Table):
            if re.search(r"\*|INFORMATION_SCHEMA|__TABLES__", ".".join(each.name for each in node.parts), re.I):
                raise refusal(node.sql("bigquery"))
            node.set("catalog", None)
        elif isinstance(node, _STORAGE):
            node.pop()
        elif isinstance(node, exp.DataType):
            if node.is_type("bigdecimal"):
                raise refusal("BIGNUMERIC")
            if node.is_type("decimal") and not node.expressions:  # which would be DECIMAL(18,3)
                node.set("expressions", exp.DataType.build("decimal(38,9)").expressions)
        elif isinstance(node, exp.Update) and node.this:
            for each in node.expressions:
                if isinstance(each.this, exp.Column) and each.this.table in (node.this.alias, node.this.name):
                    each.this.set("table", None)

    def _bind(self, column: exp.Column, tree: exp.Expr) -> None:
        """In BigQuery a column wins over a variable of its name. Where there may be one, nothing is guessed."""
        name = column.parts[0].name.lower()
        if name not in self._variables:
            return
        select = column.find_ancestor(exp.Select)
        aliases = [each for each in tree.find_all(exp.Alias) if each.find_ancestor(exp.Select) is not select]
        names = [each.alias for each in aliases] + [each.name for each in tree.find_all(exp.TableAlias)]
        names += [each.name for alias in tree.find_all(exp.TableAlias) for each in alias.columns]
        for table in tree.find_all(exp.Table):
            names += self._columns_of(".".join(f'"{each.name}"' for each in table.parts))
        if name in map(str.lower, names):
            raise DataError(f"`{name}` is both a variable and a column or alias. On DuckDB, give them different names.")
        value: exp.Expr = exp.Anonymous(this="getvariable", expressions=[exp.Literal.string(name)])
        for part in column.parts[1:]:
            value = exp.Dot(this=exp.paren(value), expression=part)
        is_selected = column.arg_key == "expressions" and column.parent is select
        column.replace(exp.alias_(value, column.name) if is_selected else value)
