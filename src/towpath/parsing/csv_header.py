"""Finding a CSV's header and delimiter in its first lines."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, islice

from towpath.parsing.layout import HEADER_WITHIN_LINES, Layout, Reading
from towpath.parsing.streams import FileError, wrong_encoding

DELIMITERS = ",;\t|"
_LINE = re.compile(rb"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]++")
_EXCEL_HINT = re.compile(r'"?sep=.?"?\s*')


@dataclass(frozen=True)
class Start:
    layout: Layout
    delimiter: str
    offset: int  # of the first record after the header
    header: list[str]
    is_spaced: bool = False  # whether a space follows each delimiter, as part of it


@dataclass(frozen=True)
class _Line:
    cells: list[str]
    delimiter: str
    first: int  # counted from 0
    after: int


def find_start(head: bytes, reading: Reading) -> Start | None:
    """None for a file with nothing in it."""
    format = reading.format
    found = islice(_LINE.finditer(head), format.skip_lines + HEADER_WITHIN_LINES)
    raw = [line[0] for line in found]
    lines = [line.decode(errors="replace") for line in raw]
    candidates = [_rows(lines, delimiter, reading) for delimiter in format.delimiter or DELIMITERS]
    by_name = format.header and reading.columns
    line = _declared_header(candidates, reading) if by_name else _first_row(candidates, reading)
    if line is None:
        if head[sum(map(len, raw)) :].strip(b",;|\t\r\n "):
            raise FileError(f"has no header or row in its first {len(raw)} lines. Set `format.skip_lines`.")
        return None
    offsets = [0, *accumulate(map(len, raw))]
    if not format.header:
        return Start(reading.by_position(len(line.cells)), line.delimiter, offsets[line.first], [])
    if not reading.columns and any("\ufffd" in cell for cell in line.cells):
        raise wrong_encoding(format, line.first + 1)
    gaps, top = len(line.cells) - 1, [lines[line.first], *lines[line.after : line.after + 1]]
    is_spaced = gaps > 0 and all(each.count(f"{line.delimiter} ") >= gaps for each in top)
    return Start(
        reading.by_name(line.cells, line.first + 1), line.delimiter, offsets[line.after], line.cells, is_spaced
    )


def _rows(lines: list[str], delimiter: str, reading: Reading) -> Iterator[_Line]:
    """A row from each line on, so that a stray quote in a title cannot swallow the header."""
    format = reading.format
    for first in range(format.skip_lines, len(lines)):
        line = lines[first]
        if not line.strip(",;|\t\r\n " + delimiter) or _EXCEL_HINT.fullmatch(line):
            continue
        if format.comment and line.startswith(format.comment):
            continue
        reader = csv.reader(
            lines[first:],
            delimiter=delimiter,
            quotechar=None if format.quote == "none" else format.quote,
            quoting=csv.QUOTE_NONE if format.quote == "none" else csv.QUOTE_MINIMAL,
            skipinitialspace=delimiter != " ",
        )
        try:
            cells = next(reader)
        except csv.Error:  # a field too long to be a name; the parser will judge it
            if format.header and not reading.columns:
                raise FileError("the header has a name of over 128 KiB, which is the limit.", line=first + 1) from None
            cells = [cell[:80] for cell in line.split(delimiter)]
        yield _Line(cells, delimiter, first, first + reader.line_num)


def _declared_header(candidates: list[Iterator[_Line]], reading: Reading) -> _Line | None:
    seen: list[_Line] = []
    lines: tuple[_Line, ...]
    for lines in zip(*candidates, strict=False):
        for line in lines:
            if not reading.missing_from(line.cells):
                above = [(each.first + 1, each.cells) for each in seen if each.delimiter == line.delimiter]
                reading.refuse_rows_above(above, line.cells)
                return line
            seen.append(line)
    if any("\ufffd" in cell for each in seen[:1] for cell in each.cells):
        raise wrong_encoding(reading.format, 1)
    if seen:
        raise reading.no_header(each.cells for each in seen)
    return None


def _first_row(candidates: list[Iterator[_Line]], reading: Reading) -> _Line | None:
    lines = [line for rows in candidates for line in islice(rows, 1)]
    if not lines:
        return None
    if not reading.format.header and (width := len(reading.positional_names)):
        return next((line for line in lines if len(line.cells) == width), lines[0])
    # With nothing declared, the delimiter that splits the line furthest. A comma wins a tie.
    return max(lines, key=lambda line: len(line.cells))
