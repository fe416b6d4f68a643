"""A spool as the parser's input, so that columns and bad rows work as they do for files."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from towpath.errors import listed
from towpath.formats.layout import Field, Layout, Reading
from towpath.formats.raw import BadRow, Reader, Rows, described, without_nulls
from towpath.sources.records.spool import CELL_BYTES, CHUNK_BYTES, ColumnProfile, Spool
from towpath.sources.records.values import Piece
from towpath.values.arrays import flags, plain
from towpath.values.convert import convert, exported_text, misfit
from towpath.values.names import fold

_REPEATED_KEY = "the row has this key twice, perhaps in different letter case. Remove or rename either"
_IN_WORDS = {"datetime": "datetime without a zone", "timestamp": "datetime with a zone", "json": "list or dict"}


class SpoolReader(Reader):
    def __init__(self, spool: Spool, reading: Reading) -> None:
        self._spool = spool
        self._reading = reading
        self._keys = [each.name for each in spool.columns.values()]
        self._header = list(dict.fromkeys(reading.sources)) or self._keys
        self._layout = Layout((), 0)

    def stretches(self) -> Iterator[Callable[[], Rows]]:
        if self._header:
            layout = self._reading.by_name(self._header)
            fields = [
                each if self._reading.columns else replace(each, type=self._profile(each).type)
                for each in layout.fields
            ]
            ignored = [key for key in self._keys if fold(key) not in set(map(fold, self._header))]
            self._layout = replace(layout, fields=tuple(fields), ignored=tuple(ignored))
        step = 4 * CHUNK_BYTES // CELL_BYTES // max(len(self._header), 1)  # keys that came later widen a chunk
        for rows, keyless, pieces in self._spool.chunks():
            for start in range(0, rows, step):
                by_key: dict[str, list[Piece]] = {}
                for piece in pieces:
                    by_key.setdefault(piece.key, []).append(piece._replace(values=piece.values[start : start + step]))
                empty = [at - start for at in keyless if start <= at < start + step]
                yield partial(self._rows, min(step, rows - start), empty, by_key)

    def _profile(self, field: Field) -> ColumnProfile:
        return self._spool.columns[fold(self._header[field.position])]

    def _rows(self, count: int, keyless: list[int], by_key: dict[str, list[Piece]]) -> Rows:
        faults: dict[int, tuple[Field, str]] = {}
        fields = self._layout.fields
        given = [by_key.get(fold(self._header[field.position]), []) for field in fields]
        columns = [self._column(field, pieces, count, faults) for field, pieces in zip(fields, given, strict=True)]
        rows = Rows(self._layout, columns, np.arange(count), count)
        if not (faults or keyless):
            return rows
        cause = f"the row has none of the declared keys ({listed(self._header)}). Check `columns`"
        bad = [BadRow(at, cause if self._reading.columns else "the row has no keys") for at in keyless]
        if faults:
            bad += described(replace(rows, columns=[_as_given(pieces, count) for pieces in given]), faults)
        return rows.without(np.isin(rows.records, [*faults, *keyless]), bad)

    def _column(self, field: Field, pieces: list[Piece], count: int, faults: dict[int, tuple[Field, str]]) -> pa.Array:
        """Convert each piece to the field's type, and add the rows that do not fit to `faults`."""
        converted, is_filled = [], np.zeros(count, bool)
        for _, kind, values in pieces:
            is_valid = flags(values.is_valid())
            found = [(at, _REPEATED_KEY) for at in np.flatnonzero(is_filled & is_valid)]
            is_filled |= is_valid
            if kind == "unusable":
                found += zip(np.flatnonzero(is_valid), values.drop_null().to_pylist(), strict=True)
            elif not self._reading.columns and kind not in (kinds := self._profile(field).kinds):
                cause = (
                    f"the value's type is {_IN_WORDS.get(kind, kind)}, but earlier rows have "
                    f"{' or '.join(_IN_WORDS.get(each, each) for each in kinds)}. "
                    "Convert it in the function, or declare the column's type in `columns`"
                )
                found += [(at, cause) for at in np.flatnonzero(is_valid)]
            else:
                values = without_nulls(values, field.spelling.null_values) if kind == "string" else values
                values, misfits = convert(values, field.type, field.spelling)
                converted.append(values)
                found += [(at, f"the value {misfit(field.type, field.spelling)}") for at in misfits]
            for at, cause in found:
                faults.setdefault(int(at), (field, cause))
        if len(converted) > 1:
            return pc.coalesce(*map(plain, converted)).cast(field.type)
        return converted[0] if converted else pa.nulls(count, field.type)

    def finish(self) -> list[str]:
        if self._reading.columns:
            return self._reading.absent_keys(self._keys, self._spool.each_has_undeclared_key)
        existing = {fold(each.name) for each in self._reading.table}
        new = (each for each in self._layout.fields if fold(each.name) not in existing)
        if untyped := [f"`{each.name}`" for each in new if not self._profile(each).kinds]:
            return [f"no row has a value for {listed(untyped)}, so its type is a guess. Declare `columns` to set it."]
        return []

    def place(self, line: int, field: Field | None) -> str:
        return f"row {line}"


def _as_given(pieces: list[Piece], count: int) -> pa.Array:
    """Return the values as text, for the record of a bad row."""
    texts = [exported_text(each.values) for each in pieces if each.kind != "unusable"]
    return pc.coalesce(*texts, pa.nulls(count, pa.string()))
