"""Read JSON Lines. Values are taken as the text that was written, so that no number passes through a float."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from towpath.errors import listed
from towpath.formats.json_objects import JsonObjects, object_in, objects_in
from towpath.formats.layout import Field, Layout, Reading
from towpath.formats.raw import BadRow, Reader, Rows, without_nulls
from towpath.formats.signatures import markup_problem
from towpath.formats.streams import MAX_ROW_BYTES, FileError, row_too_long, utf8_blocks, wrong_encoding
from towpath.values.arrays import Numbers, flags
from towpath.values.names import fold
from towpath.values.types import TYPES

_NOT_AN_OBJECT = "the line is not one JSON object, or is nested too deeply. JSON Lines has a whole object on each line"
_REPEATED_KEY = "the object has one key twice, perhaps in different letter case. Remove or rename either"


class JsonLinesReader(Reader):
    def __init__(self, path: Path, reading: Reading) -> None:
        self._path = path
        self._reading = reading
        self._declared = set(map(fold, reading.sources))
        self._keys: set[str] = set()  # of all the file's objects
        self._each_has_undeclared_key = True

    def stretches(self) -> Iterator[Callable[[], Rows]]:
        header = list(dict.fromkeys(self._reading.sources)) or self._all_keys()
        layout = self._reading.by_name(header) if header else Layout((), 0)
        for first, lines in self._chunks():
            yield partial(self._parse, layout, header, first, lines)

    def finish(self) -> list[str]:
        reading, keys = self._reading, sorted(self._keys)
        reading.refuse_lookalikes(keys, "key")
        if not keys or not (missing := [name for name in reading.lacking(keys) if name in reading.required]):
            return []
        names = listed(f"`{name}`" for name in missing)
        if self._each_has_undeclared_key:
            raise FileError(
                f"no row has the key {names}, and every row has an undeclared key. If a key was renamed, give its "
                "new name in the column's `from`. If files may lack it, give the column `optional: true`.",
                f"The undeclared keys are: {listed((key[:40] for key in keys if fold(key) not in self._declared), 30)}",
            )
        return [f"no row has the key {names}, so NULL was loaded. If that is expected, set `optional: true`."]

    def _all_keys(self) -> list[str]:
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

    def _objects(self, first: int, lines: list[bytes]) -> JsonObjects:
        try:
            (text := b"\n".join(lines)).decode()
        except UnicodeDecodeError as error:
            raise wrong_encoding(self._reading.format, first + error.object.count(b"\n", 0, error.start)) from None
        if first == 1 and (problem := markup_problem(text)):
            raise FileError(problem)
        return objects_in(lines, text)

    def _parse(self, layout: Layout, header: list[str], first: int, lines: list[bytes]) -> Rows:
        objects = self._objects(first, lines)
        records, faults = objects.records, dict.fromkeys(objects.repeating, _REPEATED_KEY)
        spellings: dict[str, list[str]] = {}
        for key in objects.keys:
            spellings.setdefault(fold(key), []).append(key)
        columns = []
        for field in layout.fields:
            found = list(map(objects.written, spellings.get(fold(header[field.position]), [])))
            if len(found) > 1:
                twice = np.sum([flags(each.is_valid()) for each in found], axis=0) > 1
                faults |= dict.fromkeys(records[twice].tolist(), _REPEATED_KEY)
            columns.append(self._column(pc.coalesce(*found), field) if found else pa.nulls(len(records), pa.string()))
        if self._declared:
            cause = f"the object has none of the declared keys ({listed(header)}). Check `columns`"
            faults |= dict.fromkeys(self._without_declared_keys(lines, records, columns), cause)
            self._note_keys(objects, lines)
        ignored = [spellings[key][0] for key in sorted(spellings.keys() - map(fold, header))]
        rows = Rows(layout, columns, records, len(lines), [BadRow(at, _NOT_AN_OBJECT) for at in objects.bad], ignored)
        if not faults:
            return rows
        return rows.without(np.isin(records, list(faults)), [BadRow(at, cause) for at, cause in faults.items()])

    def _without_declared_keys(self, lines: list[bytes], records: Numbers, columns: list[pa.Array]) -> list[int]:
        if not all(column.null_count for column in columns):
            return []
        empty = np.ones(len(records), bool)
        for column in columns:
            empty &= flags(column.is_null())
        return [at for at in records[empty].tolist() if self._declared.isdisjoint(map(fold, object_in(lines[at])))]

    def _note_keys(self, objects: JsonObjects, lines: list[bytes]) -> None:
        """Gather what `finish` needs. The rows matter only while some required key has yet to be seen."""
        self._keys.update(objects.keys)
        if self._each_has_undeclared_key and set(self._reading.lacking(objects.keys)) & set(self._reading.required):
            undeclared = {key for key in objects.keys if fold(key) not in self._declared}
            if any(undeclared.isdisjoint(object_in(lines[at])) for at in objects.records.tolist()):
                self._each_has_undeclared_key = False

    def _column(self, written: pa.Array, field: Field) -> pa.Array:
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
