"""Files and tabs as destinations. Each is replaced whole, once its rows have passed their checks."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, closing

from towpath.config.destinations import FileOptions, TabOptions
from towpath.core import Batch, Checkpoint, Draft, Outcome, Plan, Session, Sink, TableColumn
from towpath.core.session import refuse_now
from towpath.core.table import schema_of
from towpath.errors import DataError
from towpath.values.names import fold
from towpath.values.sql import Expression
from towpath.writing.checks import checks_of_table
from towpath.writing.destination import Destination, Writer
from towpath.writing.feeds import Feeds
from towpath.writing.fitting import Fitting
lazy from towpath.connectors.duckdb.destination import scratch_session
lazy from towpath.writing.file_sink import FileSink


class WholeDestination(Destination):
    """It keeps no load state."""

    @abstractmethod
    def sink(self) -> Sink: ...

    def open(self, plan: Plan, feeds: Feeds) -> AbstractContextManager[Writer]:
        return closing(FileWriter(self, self.sink(), plan.notes))


class FileDestination(WholeDestination):
    options: FileOptions

    def sink(self) -> Sink:
        return FileSink(self.adapters.store(self.options.store), self.name, self.options, self.timezone)

    def check_access(self, *, may_create: bool = True) -> None:
        store, key = self.adapters.store(self.options.store), self.name[: self.name.rfind("/") + 1] + ".towpath-check"
        with store.writing(key):
            pass
        store.delete(key)


class TabDestination(WholeDestination):
    options: TabOptions

    def sink(self) -> Sink:
        return self.adapters.workbook(self.options.workbook).tab(self.name, self.options.positions, self.timezone)

    def check_access(self, *, may_create: bool = True) -> None:
        self.adapters.workbook(self.options.workbook).check()


class FileWriter(Writer):
    """The columns that checks name are also put in a scratch DuckDB, so that checks mean what they do in a table."""

    def __init__(self, destination: Destination, sink: Sink, notes: Sequence[str]) -> None:
        super().__init__(destination, notes)
        checks = destination.checks
        in_conditions = [name for condition in checks.row_conditions for name in Expression(condition).columns]
        self._checked = set(map(fold, [*checks.non_null, *checks.unique_key, *in_conditions]))
        self._sink, self._stack = sink, ExitStack()
        self._fitting = Fitting(destination, None, lambda name, type: TableColumn(name, sink.type_for(type)))
        self._draft: Draft | None = None
        self._scratch: tuple[Session, Fitting] | None = None

    def close(self) -> None:
        self._stack.close()

    def _write(self, batch: Batch) -> None:
        rows = self._fitting.fit(batch)
        columns = schema_of(self._fitting.columns)
        rows = rows.select(columns.names)
        self._draft = self._draft or self._stack.enter_context(self._sink.draft(columns))
        self._draft.write(rows)
        if self._checked:
            named = [name for name in columns.names if fold(name) in self._checked] or columns.names[:1]
            self._keep_for_checks(Batch(rows.select(named), batch.origins, batch.locate))

    def _keep_for_checks(self, batch: Batch) -> None:
        if is_first := not self._scratch:
            session = self._stack.enter_context(scratch_session(self.destination.timezone))
            self._scratch = session, Fitting(self.destination, None, session.new_column)
        assert self._scratch
        session, fitting = self._scratch
        rows = fitting.fit(batch)
        if is_first:
            session.create(rows.schema)
        session.write(session.table, rows)

    def commit(self, checkpoint: Checkpoint) -> Outcome:
        self._refuse_emptying()
        self._refuse_too_few()
        destination = self.destination
        if (limit := destination.shrink_limit) and (refused := limit.least_refused(self._rows)) < math.inf:
            limit.check(destination.name, self._sink.rows_now(at_least=int(refused)), self._rows)
        if not self._draft:
            raise DataError(f"The source has no header, so {destination} would have none. Declare `columns`.")
        if self._scratch:
            session, _ = self._scratch
            refuse_now(session, checks_of_table(destination, session.table, self._fitting.columns, session.sql))
        self._draft.commit()
        return destination.loaded(self.read, self._rows, 0, self._notes())
