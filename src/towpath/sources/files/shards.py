"""The two sides of a `load-files` run whose files are shared out among child runs."""

import datetime as dt
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from towpath.config.load_files import LoadFiles
from towpath.core import Adapters, Batch, Checkpoint, Plan, RunInfo
from towpath.sources.files.source import FileSource
from towpath.writing.destination import Writer
from towpath.writing.shards import ShardWriter, files_of_share


class ShardSource(FileSource):
    """A child's share of the files. Its rows go into a stage that the parent reads."""

    def __init__(self, pipeline: LoadFiles, date: dt.date, share: str, adapters: Adapters) -> None:
        super().__init__(pipeline, RunInfo(pipeline.name, share, date), adapters)
        self._share, self._table = share, self.table

    def plan(self) -> Plan:
        return self._loading(self._table.state(()), files_of_share(self._table, self._share))

    @contextmanager
    def open_writer(self, plan: Plan) -> Iterator[Writer]:
        with self._table.session(writing=True) as session:
            yield ShardWriter(self._table, session, self._share)


class StagedSource(FileSource):
    """The rows that all the children have staged. Its one unit of work is their Sharing."""

    extracts_to_disk = needs_parsing = False

    def extract(self, unit: Any, scratch: Path) -> Any:
        return unit

    def parse(self, data: Any) -> Generator[Batch]:
        self._loaded = []
        for batch, loaded in data.gather(self.format.max_bad_rows):
            self._loaded += loaded
            yield batch

    def checkpoint(self, writer: Writer) -> Checkpoint:
        return Checkpoint(self._loaded, self._inputs.fingerprint(self._loaded))
