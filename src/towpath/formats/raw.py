"""The interface of a format's reader, and the step that converts its rows to their columns' types."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from towpath.config.reading import bad_rows_allowed
from towpath.formats.layout import Field, Layout, Reading
from towpath.formats.repeated_keys import with_repeated_keys
from towpath.formats.streams import MAX_FIELD_BYTES
from towpath.values.arrays import Numbers, flags, only, plain, text_bytes
from towpath.values.convert import convert, misfit, standardised
from towpath.values.moments import beyond_calendar
from towpath.values.types import TYPES, standard

REPEATED_HEADER = "the row repeats the header"
_NUL = "the value holds the character U+0000, which the destination cannot store. Remove it from the file"
_OUT_OF_RANGE = "the value is outside the years 1 to 9999. Fix it in the file"
_ESCAPED_NUL = r"(^|[^\\])(\\\\)*\\u0000"


@dataclass(frozen=True)
class BadRow:
    record: int
    cause: str
    field: Field | None = None
    value: str | None = None
    content: str | None = None


@dataclass(frozen=True)
class Rows:
    """A chunk of a file, whose records are numbered from 0. A record in neither `records` nor `bad` is blank."""

    layout: Layout
    columns: Sequence[pa.Array]  # one for each field
    records: Numbers  # the record that each row came from
    span: int  # how many records the chunk covers
    bad: Sequence[BadRow] = ()
    ignored: Sequence[str] = ()
    backwards: Callable[[], Iterable[tuple[int, Sequence[str]]]] = tuple  # each record and all its cells, last first

    def without(self, rows: Numbers, bad: Iterable[BadRow]) -> Rows:
        """Remove the rows that a mask marks, and add these bad rows. A record that was bad takes its new cause."""
        by_record = {row.record: row for row in [*self.bad, *bad]}
        return replace(
            self,
            columns=[column.filter(~rows) for column in self.columns],
            records=self.records[~rows],
            bad=sorted(by_record.values(), key=lambda row: row.record),
        )

    def batch(self) -> pa.RecordBatch:
        """Return the named columns, with NULL for the optional ones that the file lacks."""
        names, columns = [field.name for field in self.layout.fields], list(self.columns)
        for field in self.layout.absent:
            names.insert(field.position, field.name)
            columns.insert(field.position, pa.nulls(len(self.records), field.type))
        return pa.record_batch(columns, names)


class Reader(Protocol):
    """Reads one file. A subclass must define `stretches`. The defaults suit a file with one record on each line."""

    def stretches(self) -> Iterator[Callable[[], Rows]]:
        """Yield a job for each chunk of the file, in order. The jobs may run on any thread."""

    def finish(self) -> list[str]:
        """Check the file as a whole, once every chunk has been read. Return notes for the run's summary."""
        return []

    def lines(self, records: Sequence[int]) -> list[int]:
        """Return the line that each record starts on. The records are in rising order. This may be slow."""
        return [record + 1 for record in records]

    def place(self, line: int, field: Field | None) -> str:
        """Name a position for a message, such as `line 3` or `cell B3`."""
        return f"line {line}"


def without_nulls(text: pa.Array, null_values: Sequence[str]) -> pa.Array:
    return only(text, pc.invert(pc.is_in(text, pa.array(null_values)))) if null_values else text


def typed(raw: Rows, reading: Reading) -> Rows:
    """Convert the rows to their columns' types. Those that do not fit become bad rows, described up to the limit."""
    most_bad = bad_rows_allowed(reading.format.max_bad_rows)
    columns = []
    faults: dict[int, tuple[Field, str]] = {}
    good = np.ones(len(raw.records), bool)
    for field, values in zip(raw.layout.fields, raw.columns, strict=True):
        target = field.type or standard(values.type)
        converted, misfits = convert(values, target, field.spelling)
        columns.append(converted)
        found = [(misfits, f"the value {misfit(target, field.spelling)}")] if len(misfits) else []
        if values.type == pa.string() and values.get_total_buffer_size() > MAX_FIELD_BYTES:
            oversized = np.flatnonzero(flags(pc.greater(pc.binary_length(values), MAX_FIELD_BYTES)))
            found.append((oversized, f"the value is longer than the limit of {MAX_FIELD_BYTES >> 20} MiB"))
        if target == TYPES["json"]:
            cause = "an object in the value has one key twice. Remove either, or load the column as a string"
            found.append((with_repeated_keys(plain(converted)), cause))
        if not (reading.holds_nul or field.private):  # what a filter makes of a private column is not known here
            found.append((_with_nul(converted), _NUL))
        if pa.types.is_date(values.type) or pa.types.is_timestamp(values.type):
            found.append((beyond_calendar(standardised(values)), _OUT_OF_RANGE))
        for rows, cause in found:
            good[rows] = False
            for row in rows[: most_bad + 1].tolist():
                faults.setdefault(row, (field, cause))
    converted = replace(raw, columns=columns)
    return converted.without(~good, _bad_rows(raw, faults)) if faults else converted


def _with_nul(values: pa.Array) -> Numbers:
    """Return the positions of the strings that hold U+0000, and of the JSON values that escape it."""
    text = plain(values)
    if values.type == TYPES["json"] and (text_bytes(text)[0] == ord("\\")).any():
        return np.flatnonzero(flags(pc.match_substring_regex(text, _ESCAPED_NUL)))
    if text.type == pa.string() and not text_bytes(text)[0].min(initial=1):
        return np.flatnonzero(flags(pc.match_substring(text, "\0")))
    return np.empty(0, np.int64)


def _plain_values(values: pa.Array) -> list[object]:
    try:
        return list(values.to_pylist())
    except OverflowError, ValueError:  # a date that Python cannot hold, or bytes that are no text
        return [None] if len(values) == 1 else [_plain_values(values[at : at + 1])[0] for at in range(len(values))]


def _bad_rows(raw: Rows, faults: dict[int, tuple[Field, str]]) -> Iterator[BadRow]:
    public = {
        field.name: _plain_values(values.take(list(faults)))
        for field, values in zip(raw.layout.fields, raw.columns, strict=True)
        if not field.private
    }
    for at, (row, (field, cause)) in enumerate(faults.items()):
        content = {name: values[at] for name, values in public.items()}
        value = None if field.private else str(content[field.name])[:80]
        yield BadRow(int(raw.records[row]), cause, field, value, json.dumps(content, ensure_ascii=False, default=str))
