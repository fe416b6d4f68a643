"""A file in a store as a destination. It is written on the local disk, and then put in place whole."""

import bz2
import codecs
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import IO

import pyarrow as pa
from isal import igzip
from pyarrow import parquet

from towpath.config.destinations import FileDestination
from towpath.exports.text import csv_lines, json_lines
from towpath.parts import Draft
from towpath.stores.base import Store
from towpath.values.types import NUMBER, SIZED_NUMBER, portable

_PACKERS: dict[str, Callable[[IO[bytes]], IO[bytes]]] = {
    "": lambda file: file,
    "gz": lambda file: igzip.IGzipFile("", "wb", fileobj=file, mtime=0),  # the same rows give the same bytes
    "bz2": lambda file: bz2.BZ2File(file, "wb"),
    "zst": lambda file: pa.CompressedOutputStream(file, "zstd"),
}


@dataclass(frozen=True)
class FileSink:
    store: Store
    key: str
    options: FileDestination
    timezone: str

    def type_for(self, type: pa.DataType) -> pa.DataType:
        return SIZED_NUMBER if type == NUMBER and self.options.kind == "parquet" else portable(type)

    @contextmanager
    def draft(self, columns: pa.Schema) -> Iterator[Draft]:
        with TemporaryDirectory(prefix="towpath-") as folder, ExitStack() as writing:
            path = Path(folder, "draft")
            draft = self._writer(path, columns, writing)

            def commit() -> None:
                draft.commit()
                writing.close()
                self.store.put(self.key, path)

            yield Draft(draft.write, commit)

    def _writer(self, path: Path, columns: pa.Schema, stack: ExitStack) -> Draft:
        kind = self.options.kind
        if kind == "xlsx":
            from towpath.sheets.workbook import Workbook, tab_name

            tab = Workbook(path).tab(tab_name(PurePosixPath(self.key).stem), None, self.timezone)
            return stack.enter_context(tab.draft(columns))
        if kind == "parquet":
            return Draft(
                stack.enter_context(parquet.ParquetWriter(path, columns, use_dictionary=False)).write_table,
                lambda: None,
            )
        file = stack.enter_context(_PACKERS[self.options.compression](stack.enter_context(path.open("wb"))))
        zone = self.timezone if self.options.read_by == "spreadsheets" else None
        delimiter = "\t" if kind == "tsv" else ","
        if kind != "jsonl":
            file.write(codecs.BOM_UTF8 * bool(zone))
            file.write(csv_lines([pa.array([name]) for name in columns.names], delimiter, zone))

        def write(rows: pa.Table) -> None:
            for batch in filter(len, rows.to_batches()):
                file.write(json_lines(batch) if kind == "jsonl" else csv_lines(batch.columns, delimiter, zone))

        return Draft(write, lambda: None)
