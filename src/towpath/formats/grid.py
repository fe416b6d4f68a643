"""Convert typed rows to a spreadsheet's cells, in the same way for every kind of workbook."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from towpath.errors import DataError, RefusedRowError
from towpath.values.arrays import flags, only, whole
from towpath.values.convert import exported_text, wall_clock
from towpath.values.moments import DAY
from towpath.values.types import TYPES, is_number

Value = str | float | bool | None
EPOCH_DAYS = 25_569  # from 30 December 1899, a sheet's day 0, to 1970
_FIRST_SURE_DAY = 61  # Excel believes in 29 February 1900
_PATTERNS = {TYPES["date"]: "yyyy-mm-dd", TYPES["time"]: "hh:mm:ss"}
_ROWS_AT_ONCE = 5_000


@dataclass(frozen=True)
class Limits:
    rows: int
    columns: int
    cells: int
    characters: int  # in UTF-16


def date_pattern(type: pa.DataType) -> str | None:
    """Return the number format for a column of dates or times, or None for any other."""
    return "yyyy-mm-dd hh:mm:ss" if pa.types.is_timestamp(type) else _PATTERNS.get(type)


class Grid:
    """A tab's new content, header first. It is spooled to disk, so that every limit is checked before writing."""

    def __init__(self, label: str, columns: pa.Schema, limits: Limits, timezone: str) -> None:
        self.columns = columns
        self.height = 1
        self._label = label
        self._limits = limits
        self._timezone = timezone
        if len(columns) > limits.columns:
            raise DataError(
                f"{label} has room for {limits.columns:,} columns, not {len(columns):,}. Check its `range`."
            )
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._writer = pa.ipc.new_stream(self._file, columns)

    def add(self, rows: pa.Table) -> None:
        self.height += len(rows)
        if self.height > (most := min(self._limits.rows, self._limits.cells // len(self.columns))):
            raise DataError(f"{self._label} has room for {most:,} rows of {len(self.columns)} columns. Select fewer.")
        for name, values in zip(rows.column_names, map(whole, rows.columns), strict=True):
            if not (is_number(values.type) or pa.types.is_temporal(values.type)):
                self._refuse_long(name, exported_text(values))
        self._writer.write_table(rows.cast(self.columns), _ROWS_AT_ONCE)

    def _refuse_long(self, name: str, text: pa.Array) -> None:
        most = self._limits.characters
        for row in np.flatnonzero(flags(pc.greater(pc.binary_length(text), most))).tolist():
            if len(text[row].as_py().encode("utf-16-le")) > 2 * most:
                raise RefusedRowError(row, name, f"the value is longer than the {most:,} characters that a cell holds.")

    def rows(self, first_day: int = 0) -> Iterator[tuple[Value, ...]]:
        """Yield the header and then each row. `first_day` is for a workbook that counts its days from 1904."""
        self._file.seek(0)
        yield tuple(self.columns.names)
        for batch in pa.ipc.open_stream(self._file):
            yield from zip(*(_cells(values, self._timezone, first_day) for values in batch.columns), strict=True)

    def close(self) -> None:
        self._file.close()


def _cells(values: pa.Array, timezone: str, first_day: int) -> list[Value]:
    """Return a column's cells. A value that a cell's number cannot hold exactly becomes text."""
    if values.type == pa.bool_():
        return list(values.to_pylist())
    if values.type == TYPES["timestamp"]:
        values = wall_clock(values, timezone)
    text = exported_text(values)
    if pa.types.is_temporal(values.type):
        numbers = _serials(values, first_day)
    elif pa.types.is_floating(values.type):
        numbers = text.cast(pa.float64())
        numbers = only(numbers, pc.is_finite(numbers))
    elif is_number(values.type):
        # Fifteen digits are all that a spreadsheet keeps.
        digits = pc.utf8_trim(pc.replace_substring(text, ".", ""), "-0")
        fits = pc.and_(pc.less_equal(pc.binary_length(digits), 15), pc.match_substring_regex(text, r"^[-.\d]{1,80}$"))
        numbers = only(text, fits).cast(pa.float64())
    else:
        return list(text.to_pylist())
    cells: list[Value] = numbers.to_pylist()
    for row in np.flatnonzero(flags(numbers.is_null()) & flags(text.is_valid())).tolist():
        cells[row] = text[row].as_py()
    return cells


def _serials(values: pa.Array, first_day: int) -> pa.Array:
    """Return the days since the sheet's day 0. They are exact to the millisecond, so finer time is dropped."""
    if pa.types.is_time(values.type):
        return pc.divide(pc.divide(values.view(pa.int64()), 1_000), DAY / 1_000)
    millis = pc.floor_temporal(values.cast(TYPES["datetime"]), unit="millisecond").cast(pa.timestamp("ms"))
    days = pc.add(pc.divide(millis.view(pa.int64()).cast(pa.float64()), DAY / 1_000), EPOCH_DAYS - first_day)
    return only(days, pc.greater_equal(days, _FIRST_SURE_DAY))
