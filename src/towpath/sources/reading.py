"""One query or table of a `copy-query` pipeline, within a snapshot."""

import datetime as dt
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from towpath.config.copy_query import QuerySource
from towpath.config.filters import Filter, examines
from towpath.parts import Part
from towpath.sources.base import Snapshot, Source
from towpath.sources.cursor import past_cursor
from towpath.sources.rows import parts_of
from towpath.sources.statements import one_select


class Snapshots(ExitStack):
    """One snapshot at a time, taken when first needed and kept until `close`."""

    def __init__(self, timezone: str) -> None:
        super().__init__()
        self._timezone = timezone
        self._current: list[Snapshot] = []

    def of(self, source: Source) -> Snapshot:
        if not self._current:
            self._current.append(self.enter_context(source.snapshot(self._timezone)))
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
        self, snapshot: Snapshot, source: QuerySource, table: str | None, date: dt.date, cursor: str = ""
    ) -> None:
        """`cursor` is as the last load left it."""
        self.snapshot = snapshot
        self.label = label_of(table)
        self.cursor = ""  # to be saved with these rows
        if table:
            self.sql = f"SELECT * FROM {snapshot.table(table)}"
        else:
            self.sql = one_select(source.query or "", snapshot.dialect, snapshot.literal(date))
        if source.cursor:
            self.sql, self.cursor = past_cursor(snapshot, self.sql, self.label, source.cursor, source.look_back, cursor)

    def parts(self, filters: Sequence[Filter], *, to_postgres: bool = False) -> Generator[Part, None, None]:
        result = self.snapshot.read(self.sql, self.label, lambda name: to_postgres and not examines(filters, name))
        yield from parts_of(result, self.label, filters)
