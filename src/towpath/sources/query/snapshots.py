"""The snapshot that all the tables of a `copy-query` run are read from."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from towpath.config.copy_query import CopyQuery
from towpath.core.snapshot import Snapshot, SnapshotOptions, SqlSource


class Snapshots(ExitStack):
    """One snapshot at a time, taken when first needed and kept until `close`."""

    def __init__(self, pipeline: CopyQuery) -> None:
        super().__init__()
        source = pipeline.source
        self._options = SnapshotOptions(pipeline.timezone, source.row_security == "accept", bool(source.cursor))
        self._current: list[Snapshot] = []

    def of(self, source: SqlSource) -> Snapshot:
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
