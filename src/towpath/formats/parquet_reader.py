"""Read Parquet files."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from towpath.formats.layout import Field, Reading
from towpath.formats.raw import Reader, Rows, without_nulls
from towpath.formats.streams import BLOCK_BYTES, FileError, seekable, unreadable
from towpath.values.names import fold
from towpath.values.types import TYPES

_FAR_MILLISECONDS = 2**50  # about 35,000 years


class ParquetReader(Reader):
    def __init__(self, path: Path, reading: Reading) -> None:
        self._path = path
        self._reading = reading

    def stretches(self) -> Iterator[Callable[[], Rows]]:
        if not self._path.stat().st_size:  # such as the _SUCCESS beside an export
            return
        with seekable(self._path, self._reading.format) as stream:
            try:
                file = parquet.ParquetFile(stream, coerce_int96_timestamp_unit="us", page_checksum_verification=True)
            except (pa.ArrowException, OSError, ValueError) as error:
                problem = "is not a whole Parquet file. Check `format.type`, or send the file again."
                raise unreadable(stream, b"PAR1", problem, error) from None
            header = file.schema_arrow.names
            if self._reading.missing_from(header):
                raise self._reading.no_header([header])
            layout = self._reading.by_name(header)
            names = {field: header[field.position] for field in layout.fields}
            int96 = {column.path for column in file.schema if column.physical_type == "INT96"}
            unnamed = list(map(self._reading.unnamed_values, layout.unnamed))
            for batch in _checked_batches(file, list(dict.fromkeys(names.values())) or header[:1]):
                columns = [self._column(batch[name], field, name in int96) for field, name in names.items()]
                yield partial(Rows, layout, columns, np.arange(len(batch)), len(batch), ignored=unnamed)

    def _column(self, values: pa.Array, field: Field, is_int96: bool) -> pa.Array:
        if is_int96:
            # It is in UTC without saying so. A column that has no zone takes the time as it stands.
            existing = (column.type for column in self._reading.table if fold(column.name) == fold(field.name))
            is_instant = (field.type or next(existing, None)) not in (TYPES["datetime"], TYPES["date"], TYPES["string"])
            return values.cast(TYPES["timestamp"]) if is_instant else values
        if pa.types.is_timestamp(values.type) and values.type.unit == "ms":
            # A time that microseconds cannot hold stays past the calendar, and so becomes a bad row.
            ticks = pc.min_element_wise(values.view(pa.int64()), _FAR_MILLISECONDS, skip_nulls=False)
            return pc.max_element_wise(ticks, -_FAR_MILLISECONDS, skip_nulls=False).view(values.type)
        null_values = self._reading.format.null_values
        if null_values and pa.types.is_dictionary(values.type):
            values = values.dictionary_decode()
        is_text = values.type in (pa.string(), pa.large_string(), pa.string_view())
        return without_nulls(values.cast(pa.string()), null_values) if is_text else values

    def place(self, line: int, field: Field | None) -> str:
        return f"row {line}"


def _checked_batches(file: parquet.ParquetFile, names: list[str]) -> Iterator[pa.RecordBatch]:
    """Yield every row group's rows, in at least one batch. Some writers leave the footer's row count at 0."""
    groups = [file.metadata.row_group(at) for at in range(file.num_row_groups)]
    held, read = sum(group.num_rows for group in groups), 0
    size = min(65_536, max(1, BLOCK_BYTES * held // max(sum(group.total_byte_size for group in groups), 1)))
    try:
        for batch in file.iter_batches(size, columns=names):
            batch.validate(full=True)  # Parquet's reader does not check that text is UTF-8
            read += len(batch)
            yield batch
    except (pa.ArrowException, OSError) as error:
        raise FileError(f"is damaged in or after row {read + 1:,}. Send it again.", str(error)) from None
    for stated in (held, file.metadata.num_rows or held):
        if read != stated:
            raise FileError(f"is damaged: it states {stated:,} rows, but {read:,} can be read. Send it again.")
    if not read:
        yield pa.RecordBatch.from_pylist([], file.schema_arrow)
