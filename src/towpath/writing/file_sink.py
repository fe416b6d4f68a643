"""A file in a store as a destination. It is written on the local disk, and then put in place whole."""

import bz2
import codecs
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath
from typing import IO

import pyarrow as pa
from isal import igzip

from towpath.config.destinations import FileOptions
from towpath.core import Draft, Store
from towpath.errors import DataError
from towpath.formats.parquet_writer import parquet_writer
from towpath.formats.text_writer import csv_lines, json_lines
from towpath.util.scratch import scratch_folder
from towpath.values.types import NUMBER, SIZED_NUMBER, portable
lazy from towpath.connectors.excel.workbook import Workbook, tab_name

_PACKERS: dict[str, Callable[[IO[bytes]], IO[bytes]]] = {
    "gz": lambda file: igzip.IGzipFile("", "wb", fileobj=file, mtime=0),  # the same rows give the same bytes
    "bz2": lambda file: bz2.BZ2File(file, "wb"),
    "zst": lambda file: pa.CompressedOutputStream(open(file.fileno(), "wb", closefd=False), "zstd"),  # noqa: SIM115
}


class _UncommittedError(Exception):
    pass


@dataclass(frozen=True)
class FileSink:
    store: Store
    key: str
    options: FileOptions
    timezone: str

    def type_for(self, type: pa.DataType) -> pa.DataType:
        return SIZED_NUMBER if type == NUMBER and self.options.kind == "parquet" else portable(type)

    def rows_now(self, at_least: int) -> int:
        return 0

    @contextmanager
    def draft(self, columns: pa.Schema) -> Iterator[Draft]:
        """The store hears of a fault in writing, to word it, but not of one elsewhere in the load."""
        writing = ExitStack()

        def attempt[T](step: Callable[..., T], *arguments: object) -> T:
            try:
                return step(*arguments)
            except OSError:
                with writing:
                    raise

        try:
            write = attempt(lambda: self._writer(writing.enter_context(self.store.writing(self.key)), columns, writing))
            yield Draft(partial(attempt, write), commit=writing.close)
        finally:
            with suppress(_UncommittedError, DataError), writing:
                raise _UncommittedError  # into whatever a commit has not closed

    @contextmanager
    def _workbook(self, file: IO[bytes], columns: pa.Schema) -> Iterator[Callable[[pa.Table], None]]:
        with scratch_folder() as folder:
            book = Workbook(folder / "draft")
            with book.tab(tab_name(PurePosixPath(self.key).stem), None, self.timezone).draft(columns) as draft:
                yield draft.write
                draft.commit()
            file.write(book.path.read_bytes())

    def _writer(self, file: IO[bytes], columns: pa.Schema, stack: ExitStack) -> Callable[[pa.Table], None]:
        kind = self.options.kind
        if kind == "xlsx":
            return stack.enter_context(self._workbook(file, columns))
        if kind == "parquet":
            return partial(stack.enter_context(parquet_writer(file, columns, for_keeps=True)).write_table)
        if self.options.compression:
            file = stack.enter_context(_PACKERS[self.options.compression](file))
        zone = self.timezone if self.options.read_by == "spreadsheets" else None
        delimiter = "\t" if kind == "tsv" else ","
        if kind != "jsonl":
            file.write(codecs.BOM_UTF8 * bool(zone))
            file.write(csv_lines([pa.array([name]) for name in columns.names], delimiter, zone))

        def write(rows: pa.Table) -> None:
            for batch in filter(len, rows.to_batches()):
                file.write(json_lines(batch) if kind == "jsonl" else csv_lines(batch.columns, delimiter, zone))

        return write
