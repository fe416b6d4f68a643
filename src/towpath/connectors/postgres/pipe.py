"""One PostgreSQL's COPY, fed to another's."""

from collections.abc import Callable, Sequence
from contextlib import closing

import pyarrow as pa

from towpath.config.filters import Filter
from towpath.connectors.postgres.destination import PostgresSession
from towpath.connectors.postgres.source import PostgresSnapshot
from towpath.connectors.postgres.types import unsized
from towpath.core.database import Session
from towpath.sources.query.rows import chosen
from towpath.sources.query.selection import Selection

_PIECE_BYTES = 2**17


class Pipe:
    def __init__(self, selection: Selection, filters: Sequence[Filter]) -> None:
        """The filters may only choose columns."""
        assert isinstance(selection.snapshot, PostgresSnapshot)
        self._snapshot, self._sql, self.label = selection.snapshot, selection.sql, selection.label
        given = self._snapshot.native_columns(self._sql, self.label)
        self.columns = pa.schema(map(given.field, chosen(given, filters, self.label)))

    def fill(self, session: Session, table: str, columns: pa.Schema, progress: Callable[[int], None]) -> int:
        """`columns` are the table's own for ours, and maybe one more, in which to number the rows."""
        assert isinstance(session, PostgresSession)
        snapshot = self._snapshot
        # Binary carries no types: a bigint would be read as a float with the same bits.
        is_identical = all(
            snapshot.has_binary_form(ours) and unsized(ours.type_name) == unsized(theirs.type_name)
            for ours, theirs in zip(self.columns.types, columns.types, strict=False)
        )
        format = "binary" if is_identical else "text"
        selected = [*map(snapshot.quote, self.columns.names), "row_number() OVER () - 1"][: len(columns)]
        sql = f"SELECT {', '.join(selected)} FROM {snapshot.nested(self._sql)}"
        with closing(snapshot.copy_out(sql, self.label, format, _PIECE_BYTES)) as data:
            return session.pour(table, columns.names, format, data, progress)
