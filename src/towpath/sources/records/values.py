"""Python values as Arrow arrays.

Arrow's own inference bends a mixed list: it cuts a datetime down to a date, and takes a naive time for UTC. So the
values of each type get an array of their own, and the column's type is chosen only once the stream has ended.
"""

import datetime as dt
import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from enum import Enum
from typing import Any, NamedTuple
from uuid import UUID

import msgspec
import numpy as np
import pyarrow as pa

from towpath.formats.raw import without_nulls
from towpath.values.numbers import without_exponents
from towpath.values.types import NUMBER, TYPES


class Json(str):
    """A nested value, encoded at once so that the function may go on to change it."""


class Unusable(str):
    """Stands in for a value that no column can hold, and says why."""


class Piece(NamedTuple):
    """The values of one kind under one key. It is NULL in the rows that hold any other kind."""

    key: str
    kind: str  # the name of a pipeline type, "decimal" or "unusable"
    values: pa.Array


_KINDS: dict[type, str] = {
    str: "string",
    int: "integer",
    float: "float",
    bool: "boolean",
    bytes: "bytes",
    Decimal: "decimal",
    dt.date: "date",
    dt.time: "time",
    dt.datetime: "datetime",
    Json: "json",
    Unusable: "unusable",
}
SCALARS = frozenset([*_KINDS, type(None)])


def scalar(value: Any) -> Any:
    """Return an equal value that cannot change, and whose exact type is among SCALARS."""
    if isinstance(value, (dict, list, tuple, Mapping)) or (isinstance(value, np.ndarray) and value.ndim):
        return as_json(value)
    try:
        value = _builtin(value)
    except TypeError as error:
        return Unusable(f"the value {error}. Convert it in the function")
    return value if type(value) in SCALARS else scalar(value)


def _builtin(value: Any) -> Any:
    """Convert a subclass, or a type of numpy's or pandas', to one of Python's own."""
    if (pandas := sys.modules.get("pandas")) and (value is pandas.NA or value is pandas.NaT):
        return None
    match value:
        case Enum():
            return value.value
        case UUID():
            return str(value)
        case bytearray() | memoryview() | bytes():
            return bytes(value)
        case str():
            return str.__str__(value)
        case dt.datetime():
            return dt.datetime.combine(value, dt.datetime.timetz(value))
        case dt.date():
            return dt.date(value.year, value.month, value.day)
        case np.datetime64():  # in nanoseconds it would give an integer
            return value.item() if np.datetime_data(value.dtype)[0] == "D" else value.astype("M8[us]").item()
        case np.floating():
            return float(str(value))
        case np.integer() | np.bool_() if not isinstance(value, np.timedelta64):
            return value.item()
        case np.ndarray():
            return list(value) if value.ndim else value[()]
        case Mapping():
            return dict(value)
    raise TypeError(f"is of type {type(value).__name__}, which no column can hold")


_encode = msgspec.json.Encoder(enc_hook=_builtin).encode


def as_json(value: Any) -> Json | Unusable:
    try:
        # msgspec writes NaN as null, so a null that does not read back equal needs a closer look.
        if b"null" in (text := _encode(value)) and not _reads_back(text, value):
            json.dumps(msgspec.to_builtins(value, enc_hook=_builtin), allow_nan=False)
        return Json(text.decode())
    except TypeError, ValueError, RecursionError, msgspec.EncodeError:
        return Unusable("the value holds NaN, infinity or an object that JSON cannot spell. Convert it in the function")


def _reads_back(text: bytes, value: Any) -> bool:
    try:
        return bool(msgspec.json.decode(text) == value)
    except ValueError:  # a numpy array has no single answer
        return False


def pieces_of(key: str, values: Sequence[Any]) -> Iterator[Piece]:
    """Split SCALARS by kind. Python itself looks at each value only where kinds are mixed."""
    types: set[Any] = set(map(type, values)) - {type(None)}
    for type_ in types:
        alike = values if len(types) == 1 else [each if type(each) is type_ else None for each in values]
        if type_ in (dt.datetime, dt.time):
            offsets = list(map(type_.utcoffset, filter(None, alike)))
            if offsets.count(None) < len(offsets):
                yield from _zoned(key, alike, is_mixed=None in offsets)
                continue
        yield from _alike(key, _KINDS[type_], alike)


def _zoned(key: str, values: Sequence[Any], is_mixed: bool) -> Iterator[Piece]:
    if is_mixed:
        yield from pieces_of(key, [each if each and each.utcoffset() is None else None for each in values])
        values = [each if each and each.utcoffset() is not None else None for each in values]
    if type(next(filter(None, values))) is dt.time:
        cause = Unusable("the value is a time of day with a zone, which no column can hold. Convert it in the function")
        yield from pieces_of(key, [each and cause for each in values])
    else:
        yield from _alike(key, "timestamp", values)


def _alike(key: str, kind: str, values: Sequence[Any]) -> Iterator[Piece]:
    try:
        array = _digits(values) if kind == "decimal" else pa.array(values, TYPES.get(kind, pa.string()))
    except OverflowError:  # an integer of more than 64 bits
        array = _digits([each and Decimal(each) for each in values])
    except UnicodeEncodeError:
        cause = Unusable("the value holds half of a surrogate pair, so it is not valid text. Mend it in the function")
        is_broken = [bool(each) and each.encode(errors="ignore").decode() != each for each in values]
        yield from pieces_of(key, [cause if broken else each for each, broken in zip(values, is_broken, strict=True)])
        return
    yield Piece(key, kind, array)


def _digits(numbers: Sequence[Any]) -> pa.Array:
    """Keep exact numbers as text until their size is known."""
    text = pa.array(list(map(str, numbers)), pa.string())
    return without_exponents(without_nulls(text, ["None"])).cast(NUMBER)
