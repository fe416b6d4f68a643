"""Models on BigQuery, where a transaction can hold no DDL.

While a table keeps its columns, its rows change inside one transaction with the assertions, so nothing is copied.
Otherwise the same transaction fills a table aside, which then takes the old one's place.
"""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from towpath.connectors.bigquery.destination import BigQuery, BigQuerySession
from towpath.connectors.bigquery.model_layout import field_names, has_layout_of, layout
from towpath.connectors.bigquery.model_options import (
    DEFINITION,
    describe,
    lengthen_partition_expiry,
    options,
    reset_options,
)
from towpath.connectors.bigquery.types import quote
from towpath.core.state import RunInfo
from towpath.dataform.actions import Action
from towpath.dataform.assertions import checks_of
from towpath.dataform.builder import Builder
from towpath.dataform.builds import STAGE, Build
from towpath.dataform.scripts import changes_rows_of, lasts_a_session, mentions, renamed, statements
from towpath.dataform.selection import Step
from towpath.errors import DataError, TowpathError, TransientError
from towpath.values.names import fold
from towpath.writing import state_tables

_EXPIRY = "OPTIONS(expiration_timestamp = TIMESTAMP_ADD(CURRENT_TIMESTAMP(), INTERVAL 2 DAY))"


class BigQueryBuilder(Builder):
    def __init__(self, database: BigQuery, run_info: RunInfo, location: str | None) -> None:
        super().__init__(run_info, location)
        self._database = database
        self._has_swept = False

    @contextmanager
    def _session(self, action: Action) -> Iterator[BigQuerySession]:
        with self._database.session(self.target(action)) as session:
            session.jobs.doing = f"Running {action}"
            yield session

    def _operate(self, operation: Action) -> None:
        with self._session(operation) as session:
            if operation.given.get("hasOutput"):
                _make_dataset(session, operation)
            for sql in operation.given.get("queries", []):
                _run(session, statements([sql]))
            if operation.given.get("hasOutput"):
                describe(session, operation)

    def _assert(self, assertion: Action) -> None:
        with self._session(assertion) as session:
            _make_view(session, assertion)
            for count, refusal in checks_of(assertion, None, str):
                if found := int(str(session.query(count)[0][0])):
                    raise refusal(found)

    def _build(self, model: Action, step: Step) -> int:
        with self._session(model) as session:
            state_tables.prepare(session)
            if not self._has_swept:
                self._has_swept = True
                session.staging.sweep()
            latest, old = self._latest(session, model), session.get("table", session.table)
            mark = f"being replaced by {self.run_info.load_id(session.key)}"
            is_ours = latest.fingerprint == mark or (latest.own and latest.since == latest.version)
            is_table = bool(old and old.table_type == "TABLE") and not is_ours  # or it would count as an increment
            build = Build.of(model, is_a_table_now=is_table, full_refresh=self.run_info.full_refresh)
            work = _Work(session, build, step.gate, old, latest.version, (self.run_info.pipeline, mark))
            with session.jobs.in_one_session() if build.before or build.after else nullcontext():
                if counts := latest.own:
                    _run(session, [each for each in build.before if each.upper().startswith("DECLARE")])
                else:
                    with work.never_twice():
                        rows = work.up_to_the_commit()
                        self._record(session, build, work.version, rows)
                        work.commit()
                    counts = state_tables.read_latest(session, self._load_id(session, model)).own
                work.finish()
            return counts.written if counts else 0


def _run(session: BigQuerySession, script: Sequence[str]) -> None:
    if script:
        session.jobs.query(";\n".join(script), is_atomic=False)


def _make_dataset(session: BigQuerySession, action: Action) -> None:
    session.create_dataset(f"{action.target.get('database') or session.client.project}.{action.target['schema']}")


def _make_view(session: BigQuerySession, assertion: Action) -> None:
    _make_dataset(session, assertion)
    session.jobs.query(f"CREATE OR REPLACE VIEW {assertion.sql} AS {assertion.query()}")


class _Work:
    def __init__(
        self,
        session: BigQuerySession,
        build: Build,
        gate: Sequence[Action],
        old: Any,
        version: int,
        mark: tuple[str, str],
    ) -> None:
        self._session = session
        self._build = build
        self._model = build.model
        self._gate = gate
        self._old = old
        self.version = version
        self._first, self._before, self._after, self._last = build.around_the_transaction()
        if self._model.kind == "view":  # which is made outside any transaction
            self._after, self._last = [], self._after + self._last
        self._added: list[str] = []
        self._dropped: list[str] = []
        self._mark = mark

    @contextmanager
    def never_twice(self) -> Iterator[None]:
        """Another try would repeat what pre-operations did outside the transaction."""
        try:
            yield
        except TransientError as error:
            if all(map(lasts_a_session, self._first)):
                raise
            raise DataError(f"{error} It is not tried again, since pre-operations have run.", error.detail) from None

    def up_to_the_commit(self) -> str:
        """Gives SQL for the number of rows written."""
        if any(changes_rows_of(self._model.sql, each) for each in self._first):
            raise DataError(
                "a pre-operation changes self() before or within one that BigQuery allows in no transaction, "
                "so it could not be rolled back. Put the DDL, CALL or EXECUTE first."
            )
        _run(self._session, self._first)
        if self._model.kind == "view":
            return self._view()
        return self._increment() if self._build.is_incremental else self._table()

    def commit(self) -> None:
        try:
            self._session.commit()
        except DataError:
            with suppress(TowpathError):
                _run(
                    self._session, [f"ALTER TABLE {self._model.sql} DROP COLUMN {quote(name)}" for name in self._added]
                )
            raise

    def finish(self) -> None:
        """Not tried again, since a post-operation may have done some of its work."""
        session, model = self._session, self._model
        try:
            _run(session, [f"ALTER TABLE {model.sql} DROP COLUMN {quote(name)}" for name in self._dropped])
            if not self._build.is_incremental and (model.kind != "view" or model.given.get("materialized")):
                reset_options(session, model)
            _run(session, self._last)
            describe(session, model)
            for assertion in self._gate:
                _make_view(session, assertion)
        except (DataError, TransientError) as error:
            raise DataError(f"{model} was published, but what comes after that failed. {error}", error.detail) from None

    def _empty_likeness(self) -> tuple[str, Any]:
        """A table aside, with the query's columns. Reading no rows costs nothing."""
        aside = quote(self._session.staging.reserve())
        functions = [each for each in self._before if each.upper().startswith("CREATE TEMP")]
        self._before = [each for each in self._before if each not in functions]
        shape = "" if self._build.is_incremental else layout(self._model)
        rows = f"SELECT * FROM ({self._build.query}) AS model LIMIT 0"
        _run(self._session, [*functions, f"CREATE TABLE {aside} {shape} {_EXPIRY} AS {rows}"])
        return aside, self._session.get("table", aside)

    def _check(self, table: str, columns: Sequence[str] = ()) -> None:
        """The post-operations and the assertions, on `table` in the model's place."""
        for sql in self._after:
            self._session.execute(renamed(self._model.sql, sql, table))
        if not self._build.is_incremental:
            for check in self._build.key_checks(table):
                self._session.refuse(*check)
        for assertion in self._gate:
            checks = checks_of(assertion, self._model, lambda sql: ";\n".join(self._build.unpublished(sql, columns)))
            for count, refusal in checks:
                self._session.refuse(renamed(self._model.sql, count, table), refusal)

    def _begin(self, before: Sequence[str]) -> None:
        state_tables.begin_at(self._session, self.version)
        for sql in before:
            self._session.execute(sql)

    def _increment(self) -> str:
        session, build, old = self._session, self._build, self._session.get("table", self._session.table)
        names = [field.name for field in old.schema]
        follows_query = self._model.given.get("onSchemaChange", "IGNORE") != "IGNORE"
        structs = {fold(field.name): field_names(field) for field in old.schema if field.fields}
        fields = self._empty_likeness()[1].schema if follows_query or structs else old.schema
        for field in fields:  # BigQuery fills a STRUCT by position, whatever its fields are called
            if field.fields and structs.get(fold(field.name), field_names(field)) != field_names(field):
                raise DataError(
                    f"the fields of `{field.name}` have other names, or another order, in {self._model} than in its "
                    "query. Name and order them as in the table, or run with --full-refresh."
                )
        change = build.column_change(names, [field.name for field in fields])
        if change.added:
            old.schema = [*old.schema, *(field for field in fields if field.name in change.added)]
            session.update(old, ["schema"])
        self._added, self._dropped = change.added, change.dropped
        self._begin(self._before)
        session.execute(f"CREATE TEMP TABLE {STAGE} AS {build.query}")
        for check in build.merge_checks(change):
            session.refuse(*check)
        for sql in build.additions(change):
            session.execute(sql)
        self._check(self._model.sql, [name for name in change.loaded if fold(name) in map(fold, names)])
        return f"(SELECT COUNT(*) FROM {STAGE})"

    def _table(self) -> str:
        session, model, query = self._session, self._model, self._build.query
        aside, new = self._empty_likeness()
        if (
            has_layout_of(self._old, new, columns=True)
            and not mentions(model.sql, query)
            and not self._old.require_partition_filter
        ):
            lengthen_partition_expiry(session, model, self._old)
            self._begin(self._before)
            session.execute(session.sql.delete_all(model.sql))
            session.execute(f"INSERT INTO {model.sql} {query}")
            self._check(model.sql)
            return f"(SELECT COUNT(*) FROM {model.sql})"
        self._begin([each for each in self._before if not changes_rows_of(model.sql, each)])
        session.execute(f"INSERT INTO {aside} {query}")
        self._check(aside)
        if model.kind == "incremental":
            # The table will be in place before it is on record. By this mark, another try adds no increment to it.
            pipeline, mark = self._mark
            self.version += 1
            state_tables.add_load(session, self.version, "", pipeline, resets=False, fingerprint=mark)
        session.commit()
        self._put_in_place(aside, can_be_replaced=has_layout_of(self._old, new, columns=False))
        self._begin([])
        return f"(SELECT COUNT(*) FROM {aside})"

    def _put_in_place(self, aside: str, *, can_be_replaced: bool) -> None:
        """A copy is free and happens at once. It would bring the expiry along, so that is lifted first."""
        session, new = self._session, self._session.get("table", aside)
        new.expires = None
        session.update(new, ["expires"])
        try:
            self._make_way(can_be_replaced=can_be_replaced)
            session.jobs.query(f"CREATE OR REPLACE TABLE {self._model.sql} COPY {aside}")
        except TowpathError as error:
            if can_be_replaced or not self._old:
                raise
            del session.staging.tables[aside.strip("`")]
            raise DataError(
                f"{self._model} may have been dropped for its new layout. Its new rows are in {aside} for two days. "
                f"{error}",
                error.detail,
            ) from None

    def _view(self) -> str:
        session, model, query = self._session, self._model, self._build.query
        if self._gate:
            aside = quote(session.staging.reserve())
            session.jobs.query(f"CREATE VIEW {aside} {_EXPIRY} AS {query}")
            self._begin([])
            self._check(aside)
            session.commit()
        kind = "MATERIALIZED VIEW" if model.given.get("materialized") else "VIEW"
        statement = f"CREATE OR REPLACE {kind} {model.sql} {layout(model)} {options(model)} AS {query}"
        digest = hashlib.sha256(statement.encode()).hexdigest()[:32]
        if kind == "VIEW" or not self._is_up_to_date(digest):
            self._make_way(can_be_replaced=bool(self._old and self._old.table_type == kind.replace(" ", "_")))
            session.jobs.query(statement)
            if kind != "VIEW":
                made = session.get("table", session.table)
                made.labels = {DEFINITION: digest}
                session.update(made, ["labels"])
        self._begin([])
        return "0"

    def _is_up_to_date(self, digest: str) -> bool:
        """A materialized view stops working once a table that it reads is replaced. A dry run names those for free."""
        if not self._old or self._old.labels.get(DEFINITION) != digest:
            return False
        names = self._session.jobs.query(self._build.query, dry_run=True).referenced_tables
        bases = [self._session.get("table", str(name)) for name in names]
        return all(base and base.created <= self._old.created for base in bases)

    def _make_way(self, *, can_be_replaced: bool) -> None:
        """BigQuery replaces nothing by something of another kind or partitioning."""
        _make_dataset(self._session, self._model)
        if self._old and not can_be_replaced:
            kind = self._old.table_type.replace("_", " ").replace("EXTERNAL", "EXTERNAL TABLE")
            self._session.jobs.query(f"DROP {kind} IF EXISTS {self._model.sql}")
