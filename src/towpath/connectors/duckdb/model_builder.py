"""Models on DuckDB. All of a build, DDL included, is one transaction, so its assertions look at the table itself."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from towpath.connectors.duckdb.destination import DuckDb, DuckDbSession
from towpath.core import Refusal
from towpath.dataform.actions import Action
from towpath.dataform.builder import Builder, checks_of
from towpath.dataform.builds import STAGE, Build
from towpath.dataform.selection import Step
from towpath.dataform.translation import Translator
from towpath.errors import DataError, counted
from towpath.values.names import fold, repeated
from towpath.values.sql import literal, quoted
from towpath.writing import state_tables

_NUMERIC = "DECIMAL(38,9)"
_COERCIONS = {("BIGINT", _NUMERIC), ("BIGINT", "DOUBLE"), (_NUMERIC, "DOUBLE"), ("DOUBLE", _NUMERIC)}


def _widened(type: str) -> str:
    """DuckDB gives a literal the least type that holds it, which later rows would overflow or be rounded to."""
    if re.fullmatch(r'U?(TINY|SMALL|HUGE)INT|U?INTEGER|UBIGINT|"?NULL"?', type):
        return "BIGINT"
    size = re.fullmatch(r"DECIMAL\(\d+,(\d+)\)", type)
    return (_NUMERIC if int(size[1]) <= 9 else "DOUBLE") if size else type


def _check_fit(session: DuckDbSession, model: Action, name: str, type: str, given: str) -> None:
    """Refuse new rows whose column, of the type `given`, would not enter the table's column unchanged."""
    if given == type:
        return
    problem, remedy = f"`{name}` is {type} in {model} but {given} in its query", "Cast it, or run with --full-refresh."
    if given != _widened(type) and (given, _widened(type)) not in _COERCIONS:
        raise DataError(f"{problem}. {remedy}")
    # By way of text, which holds a float's shortest digits.
    back = f"TRY_CAST(TRY_CAST({quoted(name)}::VARCHAR AS {type})::VARCHAR AS {given})"
    session.refuse(
        f"SELECT COUNT(*) FROM {STAGE} WHERE {back} IS DISTINCT FROM {quoted(name)}",
        lambda rows: DataError(f"{problem}, and would be rounded in {counted(rows, 'row')}. {remedy}"),
    )


class _Script:
    def __init__(self, session: DuckDbSession) -> None:
        self.session = session
        self.translator = Translator(self.columns_of)

    def columns_of(self, table: str) -> dict[str, str]:
        """Their types. None for a name that is no table's, such as a WITH query's."""
        full = "'\"' || schema_name || '\".\"' || table_name || '\"'"
        where = f"lower({literal(table)}) IN (lower({full}), lower('\"' || table_name || '\"'))"
        query = f"SELECT column_name, data_type FROM duckdb_columns() WHERE {where} ORDER BY column_index"
        return dict(self.session.query(query))

    def run(self, scripts: Sequence[str]) -> None:
        for script in scripts:
            for statement in self.translator.script(script):
                self.session.execute(statement)

    def refuse(self, checks: Iterable[tuple[str, Refusal]]) -> None:
        for count, refusal in checks:
            self.session.refuse(self.translator.query(count), refusal)

    def typed(self, query: str) -> str:
        """The query in DuckDB's SQL, with its columns in BigQuery's types."""
        sql = self.translator.query(query)
        columns = [(name, type) for name, type, *_ in self.session.query(f"DESCRIBE {sql}")]
        if twice := repeated(name for name, _ in columns):
            raise DataError(f"its query has two columns called `{twice[0]}`.")
        casts = [
            f"{quoted(name)}::{_widened(type)} AS {quoted(name)}" for name, type in columns if _widened(type) != type
        ]
        return f"SELECT * REPLACE ({', '.join(casts)}) FROM ({sql})" if casts else sql

    def make(self, action: Action, kind: str, query: str) -> None:
        schema, name = action.target["schema"], action.target["name"]
        self.session.create_schema(schema)
        table = self.session.qualified(schema, name)
        if (was := self.session.kind_of(schema, name)) not in (None, kind):
            self.session.execute(f"DROP {was} {table}")
        sql = self.typed(query)
        if kind == "VIEW" and (variable := re.search(r"\bgetvariable\('(\w+)'\)", sql, re.IGNORECASE)):
            raise DataError(
                f"the view {action} uses the variable `{variable[1]}`, which would be NULL once the run has ended. "
                "Write its value in the query, or make the model a table."
            )
        self.session.execute(f"CREATE OR REPLACE {kind} {table} AS {sql}")

    def shown(self, script: Sequence[str]) -> str:
        translator = Translator(lambda _: ())
        return ";\n".join(each for sql in script for each in translator.script(sql))


class DuckDbBuilder(Builder):
    _database: DuckDb

    def held_open(self) -> AbstractContextManager[object]:
        """Or the file would be opened, and checkpointed, for each action."""
        return self._database.file.connect("UTC")

    @contextmanager
    def _script(self, action: Action) -> Iterator[_Script]:
        with self._database.session(self.target(action)) as session:
            session.doing = f"Running {action}"
            yield _Script(session)

    def _operate(self, operation: Action) -> None:
        with self._script(operation) as script:
            script.session.begin()
            if operation.given.get("hasOutput"):
                script.session.create_schema(operation.target["schema"])
            script.run(operation.given.get("queries", []))
            script.session.commit()

    def _assert(self, assertion: Action) -> None:
        with self._script(assertion) as script:
            script.make(assertion, "VIEW", assertion.query())
            script.refuse(checks_of(assertion, None, lambda query: script.shown([query])))

    def _build(self, model: Action, step: Step) -> int:
        with self._script(model) as script:
            session = script.session
            latest = self._latest(session, model)
            if latest.own:
                return latest.own.written
            state_tables.begin_at(session, latest.version)
            is_table = session.kind_of(model.target["schema"], model.target["name"]) == "TABLE"
            build = Build.of(model, is_a_table_now=is_table, full_refresh=self.run_info.full_refresh)
            kind = "VIEW" if model.kind == "view" else "TABLE"
            script.run(build.before)
            columns = self._add_rows(script, build) if build.is_incremental else []
            if not build.is_incremental:
                script.make(model, kind, build.query)
            new_rows = STAGE if build.is_incremental else session.table
            rows = 0 if model.kind == "view" else int(session.query(f"SELECT COUNT(*) FROM {new_rows}")[0][0])
            script.run(build.after)
            if not build.is_incremental:
                script.refuse(build.key_checks(model.sql))
            script.translator = Translator(script.columns_of)  # an assertion does not see the model's variables
            for assertion in step.gate:
                script.refuse(checks_of(assertion, model, lambda sql: script.shown(build.unpublished(sql, columns))))
                script.make(assertion, "VIEW", assertion.query())
            self._describe(session, model, kind)
            self._record(session, build, latest.version, str(rows))
            session.commit()
            return rows

    def _add_rows(self, script: _Script, build: Build) -> list[str]:
        """Gives the columns that the table had and the query has."""
        session, target = script.session, build.model.target
        session.execute(f"CREATE TEMPORARY TABLE {STAGE} AS {script.typed(build.query)}")
        old, new = script.columns_of(f'"{target["schema"]}"."{target["name"]}"'), script.columns_of(f'"{STAGE}"')
        change, types = build.column_change(list(old), list(new)), {fold(name): type for name, type in new.items()}
        for name, type in old.items():
            _check_fit(session, build.model, name, type, types.get(fold(name), type))
        for name in change.added:
            session.execute(f"ALTER TABLE {session.table} ADD COLUMN {quoted(name)} {new[name]}")
        for name in change.dropped:
            session.execute(f"ALTER TABLE {session.table} DROP COLUMN {quoted(name)}")
        script.refuse(build.merge_checks(change))
        script.run(build.additions(change))
        return [name for name in change.loaded if name in old]

    def _describe(self, session: DuckDbSession, model: Action, kind: str) -> None:
        if text := model.descriptor.get("description"):
            session.execute(f"COMMENT ON {kind} {session.table} IS {literal(text)}")
        outermost = [each for each in model.descriptor.get("columns", []) if len(each["path"]) == 1]
        if columns := {fold(each["path"][0]): each.get("description") for each in outermost}:
            for name, *_ in session.query(f"DESCRIBE {session.table}"):
                if text := columns.get(fold(name)):
                    session.execute(f"COMMENT ON COLUMN {session.table}.{quoted(name)} IS {literal(text)}")
