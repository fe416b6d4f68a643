"""Read CSV in chunks of whole records, which pyarrow parses on several threads."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from towpath.config.reading import bad_rows_allowed
from towpath.errors import counted
from towpath.formats.csv_header import find_start
from towpath.formats.csv_syntax import CR, LF, Dialect, last_line_end
from towpath.formats.layout import HEADER_WITHIN_LINES, Layout, Reading
from towpath.formats.raw import REPEATED_HEADER, BadRow, Reader, Rows
from towpath.formats.streams import MAX_ROW_BYTES, FileError, count_lines, row_too_long, utf8_blocks, wrong_encoding
from towpath.values.arrays import Numbers, flags, whole

_QUOTE_REMEDY = (
    "A quote inside quotes must be doubled, or follow `format.escape`. "
    "If quotes are plain text in this file, set `format.quote: none`."
)


class CsvReader(Reader):
    _layout: Layout
    _dialect: Dialect

    def __init__(self, path: Path, reading: Reading) -> None:
        self._path = path
        self._reading = reading
        self._format = reading.format

    def stretches(self) -> Iterator[Callable[[], Rows]]:
        for offset, data, is_strict in self._chunks():
            yield partial(self._rows, offset, data, is_strict)

    def _chunks(self) -> Iterator[tuple[int, bytes, bool]]:
        """Yield each chunk's offset in the text, its whole records, and whether they are strict CSV."""
        blocks = utf8_blocks(self._path, self._format)
        data = b""
        for block in blocks:
            data += block
            if count_lines(data) > self._format.skip_lines + HEADER_WITHIN_LINES or len(data) > MAX_ROW_BYTES:
                break
        if len(data) > MAX_ROW_BYTES and not last_line_end(data, MAX_ROW_BYTES):
            raise row_too_long(1)
        if not (start := find_start(data, self._reading)):
            return
        self._layout, self._dialect, offset = start
        data, rest, finished = data[offset:], b"", False
        while data or not finished:
            if not finished:
                more = next(blocks, None)
                finished = more is None
                more = b"\n" if more is None else more
                # Joined only as far as the block's last line, so that usually the join is the one copy made.
                end = last_line_end(more, len(more)) or len(more)
                data, rest = b"".join([data, rest, memoryview(more)[:end]]), more[end:]
            end, is_strict = self._dialect.cut(data)
            if end:
                if end > MAX_ROW_BYTES and self._first_record_length(data[:end], is_strict) > MAX_ROW_BYTES:
                    raise row_too_long(self._line_at(offset))
                yield offset, data[:end], is_strict
                offset, data = offset + end, data[end:]
            elif self._dialect.starts_malformed(data):
                raise FileError(f"text follows a closing quote. {_QUOTE_REMEDY}", line=self._line_at(offset))
            elif finished:
                raise FileError(f"a quote is never closed. {_QUOTE_REMEDY}", line=self._line_at(offset))
            elif len(data) > MAX_ROW_BYTES:
                raise row_too_long(self._line_at(offset))

    def _first_record_length(self, data: bytes, is_strict: bool) -> int:
        """Only a chunk's first record can have outgrown a block."""
        _, ends, _, _ = self._dialect.records(self._dialect.strict(data, is_strict), 1)
        return int(ends[0])

    def _rows(self, offset: int, data: bytes, is_strict: bool) -> Rows:
        layout, strict = self._layout, self._dialect.strict(data, is_strict)
        if columns := self._parse_if_regular(offset, data, strict):
            span = len(next(iter(columns.values())))
            records, bad = np.arange(span), list[BadRow]()
        else:
            kept, records, span, bad = self._remove_irregular(strict)
            columns = self._columns(kept)
        filled = [at for at in layout.unnamed if flags(pc.not_equal(columns[at], b"")).any()]
        ignored = list(map(self._reading.unnamed_values, filled))
        rows = Rows(layout, [columns[field.position] for field in layout.fields], records, span, bad, ignored)
        if layout.named < 2:
            return rows
        rows = replace(rows, backwards=lambda: zip(count(span - 1, -1), self._dialect.backwards(strict)))
        if not (repeats := self._repeated_headers(columns, len(records))).any():
            return rows
        return rows.without(repeats, [BadRow(record, REPEATED_HEADER) for record in records[repeats].tolist()])

    def _repeated_headers(self, columns: dict[int, pa.Array], rows: int) -> Numbers:
        """Mark the rows that repeat the header, as happens in files that were joined end to end."""
        named = [(name, columns[at]) for at in columns if (name := self._layout.header[at])]
        repeats = np.ones(rows, bool)
        for name, column in sorted(named, key=lambda each: each[1].get_total_buffer_size()):
            repeats &= flags(pc.match_substring(column, name))  # a BOM or spaces may come with it
            if not repeats.any():
                return repeats
        for at in np.flatnonzero(repeats):
            repeats[at] = all(_bare(column[at]) == name for name, column in named)
        return repeats

    def _parse_if_regular(self, offset: int, data: bytes, strict: bytes) -> dict[int, pa.Array] | None:
        """Return the columns by position, or None if some record may be blank or have the wrong number of fields."""
        try:
            columns = self._columns(strict)
        except pa.ArrowInvalid:
            try:
                data.decode()
            except UnicodeDecodeError as error:
                raise wrong_encoding(self._format, self._line_at(offset + error.start)) from None
            return None
        return None if _may_hold_blank_rows(list(columns.values()), self._format.keep_empty) else columns

    def _remove_irregular(self, strict: bytes) -> tuple[bytes, Numbers, int, list[BadRow]]:
        """Return the text of the good records, their numbers, the count of all records, and the ragged ones."""
        starts, ends, fields, blank = self._dialect.records(strict, self._layout.width)
        numbers = np.cumsum(~blank) - 1
        good = ~blank & (fields == self._layout.width)
        ragged = np.flatnonzero(~blank & ~good)[: bad_rows_allowed(self._format.max_bad_rows) + 1]
        bad = [self._ragged(int(numbers[at]), int(fields[at]), strict[starts[at] : ends[at]]) for at in ragged]
        kept = np.frombuffer(strict, np.uint8)[np.repeat(good, ends - starts + 1)]
        return kept.tobytes(), numbers[good], int(numbers[-1]) + 1, bad

    def _ragged(self, record: int, fields: int, text: bytes) -> BadRow:
        width = self._layout.width
        cause = f"the row has {counted(fields, 'field')} where {width} {'is' if width == 1 else 'are'} expected. "
        cause += "A value that holds the delimiter needs quotes" if fields > width else "Check `format.delimiter`"
        if self._format.header and not self._reading.columns and record == 0:
            cause += "; if a title stands above the header, set `format.skip_lines`"
        # The fields cannot be matched to columns, so the text is kept only if no column is private.
        public = self._layout.hides_nothing and fields < width
        public &= not (self._reading.columns and self._layout.unnamed)
        content = json.dumps(text.decode(errors="replace"), ensure_ascii=False) if public else None
        return BadRow(record, cause, content=content)

    def _columns(self, strict: bytes) -> dict[int, pa.Array]:
        layout, format = self._layout, self._format
        loaded = {field.position for field in layout.fields}
        wanted = set(loaded)
        if len(wanted) < 2:  # it takes two columns to tell a repeated header from a row
            wanted.update([at for at, name in enumerate(layout.header) if name][:2] or [0])
        read = sorted({*wanted, *layout.unnamed})
        table = csv.read_csv(
            pa.BufferReader(strict or b"\n"),
            csv.ReadOptions(use_threads=False, block_size=len(strict) + 1, column_names=map(str, range(layout.width))),
            csv.ParseOptions(
                delimiter=self._dialect.delimiter.decode(),
                quote_char=(self._dialect.quote in strict and self._dialect.quote.decode()) or False,  # quicker without
                newlines_in_values=True,
            ),
            csv.ConvertOptions(
                include_columns=list(map(str, read)),
                column_types={str(at): pa.binary() for at in read if at not in loaded},  # so any encoding will do
                default_column_type=pa.string(),
                null_values=[*format.null_values, *([] if format.keep_empty else [""])],
                strings_can_be_null=True,
                quoted_strings_can_be_null=format.quoted_nulls,
            ),
        )
        return {at: whole(table[str(at)]) for at in read}

    def _line_at(self, offset: int) -> int:
        line, previous = 1, b""
        for block in utf8_blocks(self._path, self._format):
            line += count_lines(previous + block[:offset]) - count_lines(previous)
            offset, previous = offset - len(block), block[-1:] or previous
            if offset <= 0:
                break
        return line

    def lines(self, records: Sequence[int]) -> list[int]:
        wanted, line = np.array(records), 0
        lines: list[int] = []
        for offset, data, is_strict in self._chunks():
            line = line or self._line_at(offset)
            strict = self._dialect.strict(data, is_strict)
            starts, _, _, blank = self._dialect.records(strict, self._layout.width)
            starts, text = starts[~blank], np.frombuffer(strict, np.uint8)
            breaks = np.flatnonzero((text == LF) | ((text == CR) & (np.append(text[1:], np.uint8(0)) != LF)))
            here = wanted < len(starts)
            lines += (line + np.searchsorted(breaks, starts[wanted[here]])).tolist()
            wanted, line = wanted[~here] - len(starts), line + len(breaks)
            if not len(wanted):
                break
        return lines


def _bare(cell: pa.Scalar) -> str:
    return str(cell.as_buffer(), errors="replace").strip('\ufeff" ').strip()


def _may_hold_blank_rows(columns: list[pa.Array], keep_empty: bool) -> bool:
    """Whether some row is empty in every column that was read, as a line of only delimiters would be."""
    if not keep_empty and not all(column.null_count for column in columns):
        return False
    return not np.any([flags(pc.not_equal(column, "")) for column in columns], axis=0).all()
