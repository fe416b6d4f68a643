"""Find a CSV's header and delimiter in its first lines."""

import csv
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate, chain, islice
from typing import NamedTuple

from towpath.formats.csv_syntax import Dialect
from towpath.formats.layout import HEADER_WITHIN_LINES, Layout, Reading
from towpath.formats.signatures import html_problem, json_problem, markup_problem
from towpath.formats.streams import FileError, wrong_encoding

DELIMITERS = ",;\t|"
_LINE = re.compile(rb"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]++")
_EXCEL_HINT = re.compile(r'"?sep=([^\r\n"]?)"?[,;|\s]*', re.IGNORECASE)
_ROWS_TO_COMPARE = 20
_DECIMAL_COMMA = re.compile(r"\d,\d")
_dialect = lru_cache(Dialect)  # so that its patterns are not built again for each file


class CsvRow(NamedTuple):
    """A row that may be the header, as one delimiter splits it."""

    cells: list[str]
    delimiter: str
    first: int  # its first line, counted from 0
    after: int  # the line that follows it


def find_start(head: bytes, reading: Reading) -> tuple[Layout, Dialect, int] | None:
    """Return the file's layout, its dialect and the offset of its first row of data, or None if it is blank."""
    format = reading.format
    raw = [line[0] for line in islice(_LINE.finditer(head), format.skip_lines + HEADER_WITHIN_LINES)]
    lines = [line.decode(errors="replace") for line in raw]
    candidates = [_rows(lines, delimiter, reading) for delimiter in _delimiters(lines, reading)]
    try:
        line = (_declared_header if format.header and reading.columns else _first_row)(candidates, reading)
    except FileError:
        _refuse_document(head)
        raise
    if not (line and _is_as_declared(line, head, reading)):
        _refuse_document(head)
    if line is None:
        if head[sum(map(len, raw)) :].strip(b",;|\t\r\n "):
            raise FileError(f"has no header or row in its first {len(raw)} lines. Set `format.skip_lines`.")
        return None
    trim, offsets = format.trim, [0, *accumulate(map(len, raw))]
    if format.header:
        if not reading.columns and any("\ufffd" in cell for cell in line.cells):
            raise wrong_encoding(format, line.first + 1)
        gaps, top = len(line.cells) - 1, [lines[line.first], *lines[line.after : line.after + 1]]
        trim |= gaps > 0 and all(each.count(f"{line.delimiter} ") >= gaps for each in top)  # as in `a, b, c`
        layout, offset = reading.by_name(line.cells, line.first + 1), offsets[line.after]
    else:
        layout, offset = reading.by_position(len(line.cells)), offsets[line.first]
    return layout, _dialect(line.delimiter, format.quote, format.escape, format.comment, trim), offset


def stated_delimiter(line: str) -> str | None:
    """Return the delimiter that a line such as `sep=;` gives to Excel."""
    found = _EXCEL_HINT.fullmatch(line)
    return found[1] if found and found[1] and found[1].isascii() and not found[1].isalnum() else None


def _delimiters(lines: list[str], reading: Reading) -> str:
    """Return the delimiters that the file may have."""
    format = reading.format
    for at, line in enumerate(lines[: format.skip_lines + 1]):
        if stated := stated_delimiter(line):
            if format.delimiter not in (None, stated) and at == format.skip_lines:
                raise FileError(
                    "`sep=` names a delimiter other than `format.delimiter`. Remove that setting to obey the file, "
                    "or skip the line with `format.skip_lines`.",
                    line=at + 1,
                )
            return format.delimiter or stated
    return format.delimiter or DELIMITERS


def _is_as_declared(line: CsvRow, head: bytes, reading: Reading) -> bool:
    """Whether the file has the shape that the pipeline gives it, in which case its values may be markup or JSON."""
    if reading.format.header:
        return bool(reading.columns)
    is_conclusive = len(line.cells) > 1 or reading.format.quote == "none"
    return is_conclusive and reading.fits_by_position(len(line.cells)) and not html_problem(head)


def _refuse_document(head: bytes) -> None:
    if problem := markup_problem(head) or json_problem(head):
        raise FileError(problem)


def _rows(lines: list[str], delimiter: str, reading: Reading) -> Iterator[CsvRow]:
    """Yield the row that starts on each line, so that a stray quote in a title cannot swallow the header."""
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
        yield CsvRow(cells, delimiter, first, first + reader.line_num)


def _declared_header(candidates: list[Iterator[CsvRow]], reading: Reading) -> CsvRow | None:
    seen: list[CsvRow] = []

    def rows() -> Iterator[list[str]]:
        for line in chain.from_iterable(zip(*candidates, strict=False)):
            seen.append(line)
            yield line.cells

    if (at := reading.header_among(rows())) is not None:
        above = [(each.first + 1, each.cells) for each in seen[:at] if each.delimiter == seen[at].delimiter]
        reading.refuse_rows_above(above, seen[at].cells)
        return seen[at]
    if any("\ufffd" in cell for each in seen[:1] for cell in each.cells):
        raise wrong_encoding(reading.format, 1)
    if seen:
        raise reading.no_header(each.cells for each in seen)
    return None


def _first_row(candidates: list[Iterator[CsvRow]], reading: Reading) -> CsvRow | None:
    firsts = [(line, rows) for rows in candidates for line in islice(rows, 1)]
    if not firsts:
        return None
    if not reading.format.header and reading.positional_names:
        firsts = [each for each in firsts if reading.fits_by_position(len(each[0].cells))] or firsts[:1]
    # The delimiter that splits the line furthest. A comma wins a tie, unless the rows fit both and it may
    # be part of a name or a number.
    best = max((line for line, _ in firsts), key=lambda line: len(line.cells))
    if not reading.format.header and not _DECIMAL_COMMA.search(best.delimiter.join(best.cells)):
        return best
    fewest = 2 if reading.format.header else max(2, len(best.cells))
    others = [(line, rows) for line, rows in firsts if len(line.cells) >= fewest]
    if len(others) > 1 and sum(_is_table(line, rows, reading) for line, rows in others) > 1:
        raise FileError(
            "the rows split evenly at more than one delimiter. Set `format.delimiter`.", line=best.first + 1
        )
    return best


def _is_table(first: CsvRow, rest: Iterator[CsvRow], reading: Reading) -> bool:
    """Whether the top rows are all as wide as the first, and none was split inside its quotes."""
    top, quote = [first, *islice(rest, _ROWS_TO_COMPARE)], reading.format.quote
    return (len(top) > 1 or not reading.format.header) and all(
        len(line.cells) == len(first.cells) and (quote == "none" or quote not in "".join(line.cells)) for line in top
    )
