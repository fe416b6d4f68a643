"""A spreadsheet's cells as rows. A cell has a kind of its own, so each is spelt as its column expects."""

import datetime as dt
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from towpath.parsing.layout import HEADER_WITHIN_LINES, Field, Layout, Reading, unnamed_values
from towpath.parsing.raw import BadRow, Rows, without_nulls
from towpath.parsing.streams import FileError
from towpath.values.names import fold

_ROWS_AT_ONCE = 10_000
_DAY_ZERO = dt.datetime(1899, 12, 30)  # noqa: DTZ001


@dataclass(frozen=True)
class ErrorCell:
    code: str  # such as #N/A


Cell = str | bool | int | float | dt.date | dt.time | dt.timedelta | ErrorCell | None


def cell_name(position: int, line: int) -> str:
    letters = ""
    while position >= 0:
        letters, position = chr(ord("A") + position % 26) + letters, position // 26 - 1
    return f"{letters}{line}"


def moment_of(serial: float) -> dt.datetime:
    """To the millisecond, past which a sheet's number is noise."""
    return _DAY_ZERO + dt.timedelta(milliseconds=round(serial * 86_400_000))


def as_shown(number: float, pattern: str) -> Cell:
    """A code such as 0070 is often the number 70, shown with zeros."""
    if number < 0 or number != int(number) or not re.fullmatch(r"0[-0]*0", pattern := re.sub(r'[\\"]', "", pattern)):
        return number
    digits = str(int(number)).zfill(pattern.count("0"))
    return pattern.replace("0", "{}").format(*digits) if len(digits) == pattern.count("0") else digits


def _is_serial(number: float, field: Field) -> bool:
    """A date whose cell has lost its format. With five digits it is neither a year nor 20260105."""
    is_dated = field.type is not None and (pa.types.is_date(field.type) or pa.types.is_timestamp(field.type))
    return is_dated and not field.spelling.format and 10_000 <= number < 100_000


def _is_blank(row: Sequence[Cell]) -> bool:
    return all(cell is None or (isinstance(cell, str) and not cell.strip()) for cell in row)


def _text(cell: Cell, field: Field | None = None) -> str | None:
    match cell:
        case None | str():
            return cell
        case bool():
            return str(cell).lower()
        case int() | float() if field and _is_serial(cell, field):
            return _text(moment_of(cell))
        case float():
            # A sheet shows 15 digits; those after are noise from its own arithmetic.
            exact = cell.is_integer() or (field and field.type == pa.float64())
            number = format(Decimal(repr(cell) if exact else f"{cell:.15g}").normalize(), "f")
            return number.replace(".", field.spelling.decimal) if field else number
        case dt.datetime():
            return str(cell).removesuffix(" 00:00:00")
        case ErrorCell(code):
            return code
    return str(cell)


def header_in(top: Sequence[Sequence[Cell]], reading: Reading) -> int | None:
    """Which of a sheet's first rows is the header, or with `header: false` the first row of data."""
    for at, row in islice(enumerate(top), reading.format.skip_lines, None):
        names = [_text(cell) or "" for cell in row]
        if not _is_blank(row) and not (reading.format.header and reading.missing_from(names)):
            return at
    return None


def top_rows(rows: Iterator[Sequence[Cell]], reading: Reading) -> list[Sequence[Cell]]:
    return list(islice(rows, reading.format.skip_lines + HEADER_WITHIN_LINES))


class CellPlaces:
    """For readers of sheets, in which a record is a row."""

    def lines(self, records: Sequence[int]) -> list[int]:
        return [record + 1 for record in records]

    def place(self, line: int, field: Field | None) -> str:
        return f"cell {cell_name(field.position, line)}" if field else f"row {line}"


def rows_of_cells(rows: Iterator[Sequence[Cell]], reading: Reading) -> Iterator[Rows]:
    """Every row of the sheet is a record, so that a record's number gives its cells' names."""
    if within := reading.within:
        rows = ([*[None] * within.start, *row[within.start : within.stop]] for row in rows)
    top = top_rows(rows, reading)
    at = header_in(top, reading)
    if at is None:
        if filled := [row for row in top[reading.format.skip_lines :] if not _is_blank(row)]:
            raise reading.no_header([[_text(cell) or "" for cell in row] for row in filled])
        if not all(map(_is_blank, rows)):
            raise FileError(f"has no header or row in its first {len(top)} rows. Set `format.skip_lines`.")
        return
    if reading.format.header:
        *above, header = [[_text(cell) or "" for cell in row] for row in top[: at + 1]]
        reading.refuse_rows_above(list(enumerate(above, 1))[reading.format.skip_lines :], header)
        layout, at = _by_name(header, at + 1, reading), at + 1
    else:
        layout = reading.by_position(max(map(len, top)) - (within.start if within else 0))
    yield _rows([()] * at, layout, reading)
    rest = chain(top[at:], rows)
    while batch := list(islice(rest, _ROWS_AT_ONCE)):
        yield _rows(batch, layout, reading)


def _by_name(header: list[str], line: int, reading: Reading) -> Layout:
    for name in reading.sources or filter(None, header):
        if len(cells := [cell_name(at, line) for at, each in enumerate(header) if fold(each) == fold(name)]) > 1:
            raise FileError(f"the header has one name twice, in {' and '.join(cells)}. Rename either column.")
    return reading.by_name(header, line)


def _rows(batch: list[Sequence[Cell]], layout: Layout, reading: Reading) -> Rows:
    format = reading.format
    records, bad, kept = [], [], []
    for record, row in enumerate(batch):
        if _is_blank(row) or (format.comment and (_text(row[0]) or "").startswith(format.comment)):
            continue
        row = [*row, *[None] * (layout.width - len(row))]
        if not (reading.columns and format.header):
            for position in chain(layout.unnamed, range(layout.width, len(row))):
                if not _is_blank([row[position]]):
                    raise unnamed_values(position)
        for field in layout.fields:
            if isinstance(cell := row[field.position], ErrorCell) and cell.code not in format.null_values:
                cause = f"the cell shows {cell.code}"
                if cell.code.startswith("#"):
                    cause += ". Mend its formula, or list that in `format.null_values`"
                bad.append(BadRow(record, cause, field))
                break
        else:
            records.append(record)
            kept.append(row)
    columns = []
    for field in layout.fields:
        texts = [_text(row[field.position], field) for row in kept]
        if format.trim:
            texts = [text and text.strip() for text in texts]
        texts = [text or ("" if format.keep_empty else None) for text in texts]
        columns.append(without_nulls(pa.array(texts, pa.string()), format.null_values))
    return Rows(layout, columns, np.array(records, np.int64), len(batch), bad)
