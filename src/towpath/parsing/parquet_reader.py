"""Parquet."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from towpath.parsing.layout import Field, Reading
from towpath.parsing.raw import Rows, without_nulls
from towpath.parsing.streams import BLOCK_BYTES, FileError, seekable


class ParquetReader:
    def __init__(self, path: Path, reading: Reading) -> None:
        self._path = path
        self._reading = reading

    def stretches(self) -> Iterator[Callable[[], Rows]]:
        if not self._path.stat().st_size:  # such as the _SUCCESS beside an export
            return
        with seekable(self._path, self._reading.format) as stream:
            try:
                yield from self._batches(parquet.ParquetFile(stream, coerce_int96_timestamp_unit="us"))
            except (pa.ArrowException, OSError) as error:
                raise FileError("is not a whole Parquet file. Check `format.type`.", str(error)) from None

    def _batches(self, file: parquet.ParquetFile) -> Iterator[Callable[[], Rows]]:
        header = file.schema_arrow.names
        if self._reading.missing_from(header):
            raise self._reading.no_header([header])
        layout = self._reading.by_name(header)
        names = [header[field.position] for field in layout.fields]
        size = sum(file.metadata.row_group(at).total_byte_size for at in range(file.num_row_groups))
        rows = min(65_536, max(1, BLOCK_BYTES * file.metadata.num_rows // max(size, 1)))
        batches = file.iter_batches(rows, columns=list(dict.fromkeys(names)))
        for batch in batches if file.metadata.num_rows else [pa.RecordBatch.from_pylist([], file.schema_arrow)]:
            columns = [self._column(batch[name]) for name in names]
            yield partial(Rows, layout, columns, np.arange(len(batch)), len(batch))

    def _column(self, values: pa.Array) -> pa.Array:
        is_text = values.type in (pa.string(), pa.large_string())
        return without_nulls(values, self._reading.format.null_values) if is_text else values

    def lines(self, records: Sequence[int]) -> list[int]:
        return [record + 1 for record in records]

    def place(self, line: int, field: Field | None) -> str:
        return f"row {line}"
