"""Turn a spreadsheet's cells into rows. Each cell is written as the text that its column's type expects."""

import datetime as dt
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Context, Decimal
from functools import partial
from itertools import chain, islice

import numpy as np
import pyarrow as pa
lazy from openpyxl.utils import get_column_letter

from towpath.formats.layout import HEADER_WITHIN_LINES, Field, Layout, Reading
from towpath.formats.raw import REPEATED_HEADER, BadRow, Reader, Rows, without_nulls
from towpath.formats.streams import FileError
from towpath.values.names import fold

_ROWS_AT_ONCE = 10_000
DAY_ZERO = dt.datetime(1899, 12, 30)  # noqa: DTZ001
_SHOWN_DIGITS = Context(prec=15)


@dataclass(frozen=True)
class ErrorCell:
    code: str  # such as #N/A
    remedy: str = "Fix its formula, or list that in `format.null_values`"


Cell = str | bool | int | float | Decimal | dt.date | dt.time | dt.timedelta | ErrorCell | None


def cell_name(position: int, line: int) -> str:
    return f"{get_column_letter(position + 1)}{line}"


def moment_of(serial: float, day_zero: dt.datetime = DAY_ZERO) -> dt.datetime:
    """Convert a sheet's date number, rounding to the millisecond. Finer digits are noise."""
    return day_zero + dt.timedelta(milliseconds=round(serial * 86_400_000))


def as_shown(number: float, pattern: str) -> Cell:
    """Apply a number format that pads with zeros, since a code such as 0070 is often stored as 70."""
    if number < 0 or number != int(number) or not re.fullmatch(r"0[-0]*0", pattern := re.sub(r'[\\"]', "", pattern)):
        return number
    digits = str(int(number)).zfill(pattern.count("0"))
    return pattern.replace("0", "{}").format(*digits) if len(digits) == pattern.count("0") else digits


def _is_serial(number: float, field: Field) -> bool:
    """Whether the number is a date that lost its format. With five digits it is neither a year nor 20260105."""
    is_dated = field.type is not None and (pa.types.is_date(field.type) or pa.types.is_timestamp(field.type))
    return is_dated and not field.spelling.format and 10_000 <= number < 100_000


def _is_blank(row: Sequence[Cell]) -> bool:
    return all(cell is None or (isinstance(cell, str) and not cell.strip()) for cell in row)


def _without_noise(number: Decimal, field: Field | None) -> Decimal:
    """A sheet's arithmetic leaves noise past the 15 digits that it shows, as in 0.30000000000000004.

    Such digits are noise only if they end a run of zeros or nines far after the point, and the column has no room
    for them. Otherwise they are the number's own, as in 12345678901234.56.
    """
    type = field.type if field else None
    room = type.scale if type and pa.types.is_decimal(type) else 0
    if type == pa.float64() or (decimals := _decimals(number)) <= max(room, 4):
        return number
    shown = number.normalize(_SHOWN_DIGITS)
    return shown if decimals - _decimals(shown) >= 3 else number


def _decimals(number: Decimal) -> int:
    return max(0, -int(number.as_tuple().exponent))


def _text(cell: Cell, field: Field | None = None, day_zero: dt.datetime = DAY_ZERO) -> str | None:
    match cell:
        case None | str():
            return cell
        case bool():
            return str(cell).lower()
        case int() | float() | Decimal() if field and _is_serial(float(cell), field):
            return _text(moment_of(float(cell), day_zero))
        case float() | Decimal():
            number = format(_without_noise(Decimal(str(cell).removesuffix(".0")), field), "f")
            return number.replace(".", field.spelling.decimal) if field else number
        case dt.datetime():
            return str(cell).removesuffix(" 00:00:00")
        case ErrorCell(code=code):
            return code
    return str(cell)


def texts_of(row: Sequence[Cell]) -> list[str]:
    return [_text(cell) or "" for cell in row]


def _is_skipped(row: Sequence[Cell], reading: Reading) -> bool:
    if _is_blank(row):
        return True
    comment = reading.format.comment
    return comment is not None and (_text(row[reading.within.start if reading.within else 0]) or "").startswith(comment)


def header_in(top: Sequence[Sequence[Cell]], reading: Reading) -> int | None:
    """Return the index of the header among a sheet's first rows or, with `header: false`, of the first data row."""
    filled = [at for at in range(reading.format.skip_lines, len(top)) if not _is_skipped(top[at], reading)]
    if not (reading.format.header and reading.columns):
        return filled[0] if filled else None
    found = reading.header_among(texts_of(top[at]) for at in filled)
    return None if found is None else filled[found]


def top_rows(rows: Iterator[Sequence[Cell]], reading: Reading) -> list[Sequence[Cell]]:
    return list(islice(rows, reading.format.skip_lines + HEADER_WITHIN_LINES))


class SheetReader(Reader):
    def place(self, line: int, field: Field | None) -> str:
        return f"cell {cell_name(field.position, line)}" if field else f"row {line}"


def rows_of_cells(rows: Iterator[Sequence[Cell]], reading: Reading, day_zero: dt.datetime = DAY_ZERO) -> Iterator[Rows]:
    """Yield the sheet in chunks. Every row is a record, so that a record's number gives its cells' names."""
    if within := reading.within:
        rows = ([*[None] * within.start, *row[within.start : within.stop]] for row in rows)
    top = top_rows(rows, reading)
    at = header_in(top, reading)
    if at is None:
        if filled := [row for row in top[reading.format.skip_lines :] if not _is_skipped(row, reading)]:
            raise reading.no_header(list(map(texts_of, filled)))
        if not all(_is_skipped(row, reading) for row in rows):
            raise FileError(f"has no header or row in its first {len(top)} rows. Set `format.skip_lines`.")
        return
    if reading.format.header:
        *above, header = [[] if _is_skipped(row, reading) else texts_of(row) for row in top[: at + 1]]
        reading.refuse_rows_above(list(enumerate(above, 1))[reading.format.skip_lines :], header)
        layout, at = _by_name(header, at + 1, reading), at + 1
    else:
        # A row ends at its last value, so a short one does not show that the sheet lacks an optional column.
        width = len(reading.positional_names) or max(map(len, top)) - (within.start if within else 0)
        layout = reading.by_position(width)
    yield _rows([()] * at, layout, reading, day_zero)
    rest = chain(top[at:], rows)
    while batch := list(islice(rest, _ROWS_AT_ONCE)):
        yield _rows(batch, layout, reading, day_zero)


def _by_name(header: list[str], line: int, reading: Reading) -> Layout:
    for name in reading.sources or filter(None, header):
        if len(twice := [at for at, each in enumerate(header) if fold(each) == fold(name)]) > 1:
            cells = " and ".join(cell_name(at, line) for at in twice)
            raise FileError(f"the header has one name twice, in {cells}. Rename either column.")
    return reading.by_name(header, line)


def _rows(batch: list[Sequence[Cell]], layout: Layout, reading: Reading, day_zero: dt.datetime) -> Rows:
    format = reading.format
    filled = {
        at: [*row, *[None] * (layout.width - len(row))] for at, row in enumerate(batch) if not _is_skipped(row, reading)
    }
    unnamed = {
        position
        for row in filled.values()
        for position in chain(layout.unnamed, range(layout.width, len(row)))
        if not _is_blank([row[position]])
    }
    ignored = list(map(reading.unnamed_values, sorted(unnamed)))
    bad = {record: fault for record, row in filled.items() if (fault := _bad_row(record, row, layout, reading))}
    records = [record for record in filled if record not in bad]
    columns = []
    for field in layout.fields:
        texts = [_text(filled[record][field.position], field, day_zero) for record in records]
        if format.trim:
            texts = [text and text.strip() for text in texts]
        texts = [text or ("" if format.keep_empty else None) for text in texts]
        columns.append(without_nulls(pa.array(texts, pa.string()), format.null_values))
    backwards = partial(_backwards, filled)
    return Rows(layout, columns, np.array(records, np.int64), len(batch), list(bad.values()), ignored, backwards)


def _bad_row(record: int, row: Sequence[Cell], layout: Layout, reading: Reading) -> BadRow | None:
    for field in layout.fields:
        if isinstance(cell := row[field.position], ErrorCell) and cell.code not in reading.format.null_values:
            return BadRow(record, f"the cell shows {cell.code}. {cell.remedy}", field)
    names = zip(layout.header, row, strict=False)
    if layout.named > 1 and all(fold(_text(cell) or "") == fold(name) for name, cell in names if name):
        return BadRow(record, REPEATED_HEADER)
    return None


def _backwards(rows: dict[int, list[Cell]]) -> Iterator[tuple[int, list[str]]]:
    """A cell with an error stands for a number, so that a total is known even if its formula has no result."""
    for record, row in reversed(rows.items()):
        yield record, texts_of([0 if isinstance(cell, ErrorCell) else cell for cell in row])
