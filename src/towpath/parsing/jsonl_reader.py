"""JSON Lines. Values are taken as the text that was written, so that no number passes through a float."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from towpath.errors import listed
from towpath.parsing.json_objects import Objects, object_in, objects_in
from towpath.parsing.layout import Field, Layout, Reading
from towpath.parsing.raw import BadRow, Rows, without_nulls
from towpath.parsing.streams import MAX_ROW_BYTES, FileError, row_too_long, utf8_blocks, wrong_encoding
from towpath.values.arrays import flags
from towpath.values.names import fold
from towpath.values.types import TYPES

_NOT_AN_OBJECT = "the line is not one JSON object, or is nested too deeply. JSON Lines has a whole object on each line"


class JsonLinesReader:
    def __init__(self, path: Path, reading: Reading) -> None:
        self._path = path
        self._reading = reading

    def stretches(self) -> Iterator[Callable[[], Rows]]:
        header = list(dict.fromkeys(self._reading.sources)) or self._every_key()
        layout = self._reading.by_name(header) if header else Layout((), 0)
        for first, lines in self._chunks():
            yield partial(self._parse, layout, header, first, lines)

    def _every_key(self) -> list[str]:
        keys: dict[str, str] = {}
        for first, lines in self._chunks():
            for key in self._objects(first, lines).keys:
                keys.setdefault(fold(key), key)
        return [key for folded, key in keys.items() if folded]

    def _chunks(self) -> Iterator[tuple[int, list[bytes]]]:
        first, rest = 1, b""
        for block in chain(utf8_blocks(self._path, self._reading.format), [b"\n"]):
            data = rest + block
            end = data.rfind(b"\n") + 1
            lines, rest = data[:end].splitlines(), data[end:]
            if len(lines[0] if lines else rest) > MAX_ROW_BYTES:
                raise row_too_long(first)
            if lines:
                yield first, lines
                first += len(lines)

    def _objects(self, first: int, lines: list[bytes]) -> Objects:
        try:
            b"\n".join(lines).decode()
        except UnicodeDecodeError as error:
            raise wrong_encoding(self._reading.format, first + error.object.count(b"\n", 0, error.start)) from None
        return objects_in(lines)

    def _parse(self, layout: Layout, header: list[str], first: int, lines: list[bytes]) -> Rows:
        objects = self._objects(first, lines)
        records, bad = objects.records, [BadRow(record, _NOT_AN_OBJECT) for record in objects.bad]
        spellings: dict[str, list[str]] = {}
        for key in objects.keys:
            spellings.setdefault(fold(key), []).append(key)
        if spellings and spellings.keys().isdisjoint(map(fold, header)):
            raise FileError(f"has none of the keys {listed(header)}. Check `columns`.", line=first)
        columns = [
            self._column(objects, spellings.get(fold(header[each.position]), []), each) for each in layout.fields
        ]
        ignored = [spellings[key][0] for key in sorted(spellings.keys() - map(fold, header))]
        lookalikes = {_letters(key): key for key in ignored}
        for name in header:
            if fold(name) not in spellings and (like := lookalikes.get(_letters(name))):
                raise FileError(f"has no key `{name}`, but has `{like}`. Give that in the column's `from`.", line=first)
        rows = Rows(layout, columns, records, len(lines), bad, ignored)
        strangers = np.full(len(records), bool(ignored))
        for column in columns:
            strangers &= flags(column.is_null())
        for at in np.flatnonzero(strangers):
            strangers[at] = set(map(fold, object_in(lines[records[at]]))).isdisjoint(map(fold, header))
        cause = "the object has none of the declared keys"
        return (
            rows.without(strangers, [BadRow(at, cause) for at in records[strangers].tolist()])
            if strangers.any()
            else rows
        )

    def _column(self, objects: Objects, keys: list[str], field: Field) -> pa.Array:
        if not keys:
            return pa.nulls(len(objects.records), pa.string())
        found = list(map(objects.written, keys))
        if len(found) > 1 and np.sum([flags(each.is_valid()) for each in found], axis=0).max() > 1:
            raise FileError(f"an object has `{field.name}` twice, in different letter case. Rename either key.")
        written = pc.coalesce(*found)
        if field.type == TYPES["json"]:
            return written
        is_text = pc.starts_with(written, '"')
        values = written
        if self._reading.format.decimal != "." and field.type != pa.string():
            values = pc.replace_substring(written, ".", self._reading.format.decimal)
        values = pc.if_else(is_text, pc.utf8_slice_codeunits(written, 1, -1), values)
        if (escaped := flags(pc.and_(is_text, pc.match_substring(written, "\\")))).any():
            texts = msgspec.json.decode(f"[{','.join(written.filter(escaped).to_pylist())}]")
            values = pc.replace_with_mask(values, escaped, pa.array(texts, pa.string()))
        if self._reading.format.trim:
            values = pc.utf8_trim(values, " \t")
        return without_nulls(values, self._reading.format.null_values)

    def lines(self, records: Sequence[int]) -> list[int]:
        return [record + 1 for record in records]

    def place(self, line: int, field: Field | None) -> str:
        return f"line {line}"


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, fold(name)))
