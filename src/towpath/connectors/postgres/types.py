"""The column types of PostgreSQL and Redshift, as format_type() spells them."""

import re
from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from towpath.values.arrays import Numbers, flags, plain
from towpath.values.types import TYPES, decimal, is_native, native

_TYPES = {
    "text": TYPES["string"],
    "character varying": TYPES["string"],
    "bigint": TYPES["integer"],
    "integer": pa.int32(),
    "smallint": pa.int16(),
    "double precision": TYPES["float"],
    "real": pa.float32(),
    "boolean": TYPES["boolean"],
    "date": TYPES["date"],
    "time without time zone": TYPES["time"],
    "timestamp without time zone": TYPES["datetime"],
    "timestamp with time zone": TYPES["timestamp"],
    "jsonb": TYPES["json"],
    "bytea": TYPES["bytes"],
    "binary varying": TYPES["bytes"],
}
_WIDENING = ["smallint", "integer", "bigint", "numeric"]


def unsized(spelt: str) -> str:
    return re.sub(r"\([-\d,]+\)", "", spelt)


def size(spelt: str) -> list[int]:
    found = re.search(r"\(([-\d,]+)\)", spelt)
    return list(map(int, found[1].split(","))) if found else []


def arrow_type(spelt: str) -> pa.DataType:
    match unsized(spelt), size(spelt):
        case "numeric", [precision, scale] if 0 <= scale <= precision <= 76:
            return decimal(precision, scale)
        case name, _:
            return _TYPES.get(name) or native("postgres", spelt)


def sql_type(type: pa.DataType) -> str:
    if pa.types.is_decimal(type):
        return f"numeric({type.precision},{type.scale})"
    if is_native(type):
        return str(type.type_name) if is_native(type, "postgres") else "text"
    if type == pa.int8():
        return "smallint"
    return next(name for name, known in _TYPES.items() if known == type)


def holds(spelt: str, type: pa.DataType) -> bool:
    """Whether a column reads every value of a native type from its text, unchanged."""
    if not is_native(type, "postgres"):
        return False
    given = type.type_name
    if given in _WIDENING and spelt in _WIDENING:
        return _WIDENING.index(given) <= _WIDENING.index(spelt)
    return spelt in (given, unsized(given), "text", "character varying")


def size_rule(spelt: str) -> Callable[[pa.Array], Numbers] | None:
    """Finds what the database would cut or round to the column's size without a word."""
    match unsized(spelt), size(spelt):
        case (("character varying" | "character"), [most]):
            return partial(longer_than, most, False)
        case name, [digits] if name in _TYPES and name.startswith("time") and digits < 6:
            return lambda values: np.flatnonzero(values.view(pa.int64()).fill_null(0).to_numpy() % 10 ** (6 - digits))
    return None


def longer_than(most: int, counts_bytes: bool, values: pa.Array) -> Numbers:
    lengths = (pc.binary_length if counts_bytes else pc.utf8_length)(plain(values))
    return np.flatnonzero(flags(pc.greater(lengths, most)))
