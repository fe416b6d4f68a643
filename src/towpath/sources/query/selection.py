"""One query or table of a `copy-query` pipeline, within a snapshot."""

import datetime as dt
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from towpath.config.copy_query import CopyQuery, QuerySourceOptions
from towpath.config.filters import Filter, examines
from towpath.core.batch import Batch
from towpath.core.snapshot import Snapshot, SnapshotOptions, Source
from towpath.sources.query.cursor import Cursor, CursorPlan
from towpath.sources.query.rows import parts_of
from towpath.sources.query.statements import one_select


class Snapshots(ExitStack):
    """One snapshot at a time, taken when first needed and kept until `close`."""

    def __init__(self, pipeline: CopyQuery) -> None:
        super().__init__()
        source = pipeline.source
        self._options = SnapshotOptions(pipeline.timezone, source.row_security == "accept", bool(source.cursor))
        self._current: list[Snapshot] = []

    def of(self, source: Source) -> Snapshot:
        if not self._current:
            self._current.append(self.enter_context(source.snapshot(self._options)))
            self.callback(self._current.clear)
        return self._current[0]

    @contextmanager
    def closed_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise


def label_of(table: str | None) -> str:
    return table or "the query"


class Selection:
    def __init__(
        self, snapshot: Snapshot, source: QuerySourceOptions, table: str | None, date: dt.date, cursor: CursorPlan
    ) -> None:
        self.snapshot = snapshot
        self.label = label_of(table)
        if table:
            self.sql = f"SELECT * FROM {snapshot.table(table)}"
        else:
            self.sql = one_select(source.query or "", snapshot.dialect, snapshot.literal(date))
        self.cursor = Cursor(snapshot, self.sql, self.label, source, cursor) if source.cursor else None
        if self.cursor:
            self.sql = self.cursor.sql

    def parts(self, filters: Sequence[Filter], *, to_postgres: bool = False) -> Generator[Batch, None, None]:
        result = self.snapshot.read(self.sql, self.label, lambda name: to_postgres and not examines(filters, name))
        yield from parts_of(result, self.label, filters)
