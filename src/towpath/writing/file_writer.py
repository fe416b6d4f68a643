"""Replacing a file or a tab whole, once its rows have passed their checks."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from towpath.config.destinations import TableOptions
from towpath.connectors.duckdb.destination import DuckDb
from towpath.connectors.duckdb.file import DuckDbFile
from towpath.core.batch import Batch, Draft, Sink
from towpath.core.database import Session, TableColumn, Target
from towpath.core.summary import Outcome
from towpath.errors import DataError
from towpath.util.scratch import scratch_folder
from towpath.values.names import fold
from towpath.values.sql import Expression
from towpath.writing.checks import violations
from towpath.writing.feeds import Feeds
from towpath.writing.fitting import Fitting, schema_of
from towpath.writing.state_tables import Counts, LoadState
from towpath.writing.writer import Delivery, Publishing


@dataclass(frozen=True)
class Export(Delivery):
    """A delivery to a file or a tab."""

    sink: Sink

    def read_record(self, uris: Collection[str] | None = None, like: str = "") -> LoadState:
        return LoadState()

    def begin(self, record: LoadState, feeds: Feeds, notes: Sequence[str] = ()) -> "Exportation":
        return Exportation(self, notes)


class Exportation(Publishing):
    """The columns that checks name are also put in a scratch DuckDB, so that checks mean what they do in a table."""

    load: Export

    def __init__(self, load: Export, notes: Sequence[str]) -> None:
        super().__init__(load, notes)
        checks = load.checks
        in_conditions = [name for condition in checks.row_conditions for name in Expression(condition).columns]
        self._checked = set(map(fold, [*checks.non_null, *checks.unique_key, *in_conditions]))
        self._fitting = Fitting(load.target, None, lambda name, type: TableColumn(name, load.sink.type_for(type)))
        self._draft: Draft | None = None

    @cached_property
    def _scratch(self) -> tuple[Session, Fitting]:
        folder = self.enter_context(scratch_folder())
        options = TableOptions(database="scratch", table="checks.rows", mode="replace")
        target = Target(options.table, options, self.load.target.timezone)
        session = self.enter_context(DuckDb(DuckDbFile(folder / "scratch.duckdb")).session(target))
        return session, Fitting(self.load.target, None, session.new_column)

    def _stage_rows(self, part: Batch) -> None:
        rows = self._fitting.fit(part)
        columns = schema_of(self._fitting.columns)
        rows, first = rows.select(columns.names), self._draft is None
        self._draft = self._draft or self.enter_context(self.load.sink.draft(columns))
        self._draft.write(rows)
        if self._checked:
            session, fitting = self._scratch
            named = [name for name in columns.names if fold(name) in self._checked] or columns.names[:1]
            checked = fitting.fit(Batch(rows.select(named), part.origins, part.locate))
            if first:
                session.create(checked.schema)
            session.write(session.table, checked)

    def publish(self, fingerprint: str = "") -> Outcome:
        self._refuse_emptying()
        self._refuse_too_few()
        load = self.load
        if (limit := load.shrink_limit) and (refused := limit.least_refused(self._rows)) < math.inf:
            limit.check(load.target.name, load.sink.rows_now(at_least=int(refused)), self._rows)
        if not self._draft:
            raise DataError(f"The source has no header, so {load.target.name} would have none. Declare `columns`.")
        if self._checked:
            session, _ = self._scratch
            names = {column.name: session.quote(column.name) for column in self._fitting.columns}
            for check in violations(load.checks, load.target.name, session.table, names, "duckdb", load.origin.date):
                session.refuse(*check)
        self._draft.commit()
        return load.outcome(Counts(self.read, self._rows, 0), self._notes())
