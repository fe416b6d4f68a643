"""Split lines of JSON objects into columns, keeping each value as the text that was written."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, repeat
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from towpath.formats.repeated_keys import colons, repeats_key
from towpath.values.arrays import Numbers, flags, only, text_bytes

_ABSENT = msgspec.Raw(b"")
_SAMPLE_LINES = 200
_MOST_SHARED_KEYS = 256
_MOST_VALUES = 2**20  # absent ones included, each of which takes memory
_UNREADABLE = (msgspec.DecodeError, RecursionError)
object_in = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


@dataclass(frozen=True)
class JsonObjects:
    keys: list[str]
    written: Callable[[str], pa.Array]  # a key's values, with NULL for null or none
    records: Numbers  # the line of each object, from 0
    bad: list[int]  # the lines that hold something else
    repeating: list[int]  # the lines of the objects that have a key twice


def objects_in(lines: list[bytes], text: bytes) -> JsonObjects:
    """Decode one object from each line. `text` is the same lines, joined."""
    with suppress(*_UNREADABLE, ValueError):  # the last for a key that cannot name a field
        keys = _keys(map(object_in, lines[:_SAMPLE_LINES]))
        if 0 < len(keys) <= _MOST_SHARED_KEYS and len(keys) * len(lines) <= _MOST_VALUES:
            return _with_known_keys(lines, text, keys)
    objects, records, bad = [], [], []
    for record, line in enumerate(lines):
        try:
            objects.append(object_in(line))
            records.append(record)
        except _UNREADABLE:
            if line.strip():
                bad.append(record)
    keys = _keys(objects)
    kept = colons(b"".join(chain.from_iterable(map(dict.values, objects)))) + sum(map(len, objects))
    is_whole = kept == colons(text) - sum(lines[at].count(b":") for at in bad)

    def written(key: str) -> pa.Array:
        return _values(_texts(map(dict.get, objects, repeat(key), repeat(_ABSENT)))[: len(objects)])

    return JsonObjects(keys, written, np.array(records, np.int64), bad, [] if is_whole else _repeating(lines, records))


def _with_known_keys(lines: list[bytes], text: bytes, keys: list[str]) -> JsonObjects:
    """Decode twice as fast as the general way. Raise DecodeError if a line has any other key."""
    texts = _texts(chain.from_iterable(map(msgspec.structs.astuple, map(_decoder(tuple(keys)), lines))))
    is_whole = colons(text_bytes(texts)[0]) + flags(pc.not_equal(texts, "")).sum() == colons(text)
    values, records = _values(texts), np.arange(len(lines))
    repeating = [] if is_whole else _repeating(lines, range(len(lines)))
    return JsonObjects(keys, lambda key: values.take(records * len(keys) + keys.index(key)), records, [], repeating)


def _repeating(lines: list[bytes], records: Iterable[int]) -> list[int]:
    """Return the records that have a key twice. This is slow, so call it only when colons went missing."""
    return [at for at in records if _may_repeat(lines[at]) and repeats_key(lines[at], nested=False)]


def _may_repeat(line: bytes) -> bool:
    return rb"\u003" in line or msgspec.json.encode(object_in(line)).count(b":") != line.count(b":")


@lru_cache(16)
def _decoder(keys: tuple[str, ...]) -> Callable[[bytes], Any]:
    names = {f"key{at}": key for at, key in enumerate(keys)}
    fields = [(name, msgspec.Raw, _ABSENT) for name in names]
    shape = msgspec.defstruct("Line", fields, rename=names, forbid_unknown_fields=True, gc=False)
    return msgspec.json.Decoder(shape).decode


def _keys(objects: Iterable[dict[str, msgspec.Raw]]) -> list[str]:
    return list(dict.fromkeys(chain.from_iterable(objects)))


def _texts(values: Iterable[Any]) -> pa.Array:
    return pc.split_pattern(pa.array([b"\n".join(values)], pa.string()), "\n").flatten()


def _values(texts: pa.Array) -> pa.Array:
    return only(texts, pc.and_(pc.not_equal(texts, "null"), pc.not_equal(texts, "")))
