"""What every format's reader gives, and how that becomes typed rows."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from towpath.parsing.layout import Field, Layout
from towpath.parsing.streams import MAX_FIELD_BYTES
from towpath.values.arrays import Numbers, flags, only
from towpath.values.convert import convert, misfit
from towpath.values.types import standard

_TOTALS = {"total", "totals", "grand total", "sum", "summe", "gesamt", "合計", "総計", "합계", "총계", "合计", "总计"}


@dataclass(frozen=True)
class BadRow:
    record: int
    cause: str
    field: Field | None = None
    value: str | None = None
    content: str | None = None


@dataclass(frozen=True)
class Rows:
    """A stretch of a file, whose records are numbered from 0. Those in neither `records` nor `bad` are blank."""

    layout: Layout
    columns: Sequence[pa.Array]  # one for each field
    records: Numbers  # the record that each row came from
    span: int  # how many records the stretch covers
    bad: Sequence[BadRow] = ()
    ignored: Sequence[str] = ()

    def without(self, rows: Numbers, bad: Iterable[BadRow]) -> "Rows":
        return replace(
            self,
            columns=[column.filter(~rows) for column in self.columns],
            records=self.records[~rows],
            bad=sorted([*self.bad, *bad], key=lambda row: row.record),
        )


class Reader(Protocol):
    def stretches(self) -> Iterator[Callable[[], Rows]]:
        """Jobs that may run on any thread, in the file's order."""

    def lines(self, records: Sequence[int]) -> list[int]:
        """The line that each of these rising records starts on. May be slow."""

    def place(self, line: int, field: Field | None) -> str:
        """A line in the format's own words."""


def without_nulls(text: pa.Array, null_values: Sequence[str]) -> pa.Array:
    return only(text, pc.invert(pc.is_in(text, pa.array(null_values)))) if null_values else text


def without_total(raw: Rows) -> Rows:
    """A spreadsheet's closing total would double every sum."""
    if not len(raw.records) or len(raw.columns) < 2:
        return raw
    cells = [text for column in raw.columns if (text := (column[-1].as_py() or "").strip())]
    words = [cell for cell in cells if not re.fullmatch(r"-?\d[\d.,]*", cell)]
    if len(words) != 1 or len(cells) == 1 or words[0].rstrip(":").casefold() not in _TOTALS:
        return raw
    cause = "the row looks like a total of those above it. Remove it, or set `format.total_row: keep`"
    return raw.without(raw.records == raw.records[-1], [BadRow(int(raw.records[-1]), cause)])


def typed(raw: Rows, most_bad: int) -> Rows:
    """The rows in their columns' types, less those that do not fit. Past `most_bad`, bad rows are not described."""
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
        for rows, cause in found:
            good[rows] = False
            for row in rows[: most_bad + 1].tolist():
                faults.setdefault(row, (field, cause))
    converted = replace(raw, columns=columns)
    return converted.without(~good, _described(raw, faults)) if faults else converted


def _described(raw: Rows, faults: dict[int, tuple[Field, str]]) -> Iterator[BadRow]:
    public = {
        field.name: values.take(list(faults)).to_pylist()
        for field, values in zip(raw.layout.fields, raw.columns, strict=True)
        if not field.private
    }
    for at, (row, (field, cause)) in enumerate(faults.items()):
        content = {name: values[at] for name, values in public.items()}
        value = None if field.private else str(content[field.name])[:80]
        yield BadRow(int(raw.records[row]), cause, field, value, json.dumps(content, ensure_ascii=False, default=str))
