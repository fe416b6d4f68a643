"""Lines of JSON objects as columns of their values' own text."""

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

from towpath.values.arrays import Numbers, only

_NULL = msgspec.Raw(b"null")
_SAMPLE_LINES = 200
_MOST_SHARED_KEYS = 256
_MOST_VALUES = 2**20  # absent ones included, each of which takes memory
_UNREADABLE = (msgspec.DecodeError, RecursionError)
object_in = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


@dataclass(frozen=True)
class Objects:
    keys: list[str]
    written: Callable[[str], pa.Array]  # a key's values, with NULL for null or none
    records: Numbers  # the line of each object, from 0
    bad: list[int]  # the lines that hold something else


def objects_in(lines: list[bytes]) -> Objects:
    with suppress(*_UNREADABLE, ValueError):  # the last for a key that cannot name a field
        keys = _keys(map(object_in, lines[:_SAMPLE_LINES]))
        if 0 < len(keys) <= _MOST_SHARED_KEYS and len(keys) * len(lines) <= _MOST_VALUES:
            return _alike(lines, keys)
    objects, records, bad = [], [], []
    for record, line in enumerate(lines):
        try:
            objects.append(object_in(line))
            records.append(record)
        except _UNREADABLE:
            bad += [record] * bool(line.strip())
    return Objects(
        _keys(objects),
        lambda key: _texts(map(dict.get, objects, repeat(key), repeat(_NULL))),
        np.array(records, np.int64),
        bad,
    )


def _alike(lines: list[bytes], keys: list[str]) -> Objects:
    """In half the time, if no line has any other key."""
    values = _texts(chain.from_iterable(map(msgspec.structs.astuple, map(_decoder(tuple(keys)), lines))))
    records = np.arange(len(lines))
    return Objects(keys, lambda key: values.take(records * len(keys) + keys.index(key)), records, [])


@lru_cache(16)
def _decoder(keys: tuple[str, ...]) -> Callable[[bytes], Any]:
    names = {f"key{at}": key for at, key in enumerate(keys)}
    fields = [(name, msgspec.Raw, _NULL) for name in names]
    shape = msgspec.defstruct("Line", fields, rename=names, forbid_unknown_fields=True, gc=False)
    return msgspec.json.Decoder(shape).decode


def _keys(objects: Iterable[dict[str, msgspec.Raw]]) -> list[str]:
    return list(dict.fromkeys(chain.from_iterable(objects)))


def _texts(values: Iterable[Any]) -> pa.Array:
    written = pc.split_pattern(pa.array([b"\n".join(values)], pa.string()), "\n").flatten()
    return only(written, pc.not_equal(written, "null"))
