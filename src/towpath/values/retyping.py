"""Convert typed columns to the types of an existing table. Each function returns what `convert` does."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from towpath.values.arrays import Numbers, flags, joined, plain
from towpath.values.convert import as_text, convert, standardised
from towpath.values.engine import EvaluationError, evaluate_on
from towpath.values.types import Spelling, is_native, is_native_number, is_number

_NO_TEXT = re.compile(r"(numeric|money|smallint|integer|bigint|real|double|boolean|date|time|timestamp|BIGNUM)\b")
_TEXT = re.compile(r"(text|character|bpchar|name|citext|ENUM)\b")
_PADDED = re.compile(r"character\(\d+\)|bpchar")


def is_parsed(given: pa.DataType, target: pa.DataType) -> bool:
    """Whether text goes to a database's own type, so that only that database can say what it becomes."""
    if not is_native(target) or not is_native(given):
        return bool(is_native(target) and given == pa.string())
    is_only_padded = _PADDED.fullmatch(given.type_name) and _PADDED.fullmatch(target.type_name)
    return bool(given != target and _TEXT.match(given.type_name) and not is_only_padded)


def convert_from_file(values: pa.Array, target: pa.DataType, timezone: str) -> tuple[pa.Array, Numbers]:
    """Text may be in any usual spelling. But a code such as 01067, in a column declared as text, is no number."""
    converted, misfits = convert(values, target, Spelling(timezone=timezone))
    if values.type == pa.string() and (is_number(target) or is_native_number(target)):
        misfits = np.union1d(misfits, np.flatnonzero(flags(pc.match_substring_regex(values, r"^\s*[-+]?0\d"))))
    return converted, misfits


def convert_from_database(values: pa.Array, target: pa.DataType, timezone: str = "UTC") -> tuple[pa.Array, Numbers]:
    """Text fits only if it reads back the same: 10115 fits an integer, but 01067 does not, nor `no` a boolean."""
    converted, misfits = convert(values, target, Spelling(timezone=timezone))
    is_text = values.type == pa.string() or (is_native(values.type) and not _NO_TEXT.match(values.type.type_name))
    if not is_text or values.type == target or not len(values):
        return converted, misfits
    text = plain(values)
    if is_native_number(target):  # which keeps the decimals that it is given
        is_same = pc.match_substring_regex(text, r"^(-?(0|[1-9]\d*)(\.\d+)?|NaN|-?Infinity)$")
    elif pa.types.is_temporal(target):
        is_same = pc.equal(_one_iso_spelling(text), _one_iso_spelling(as_text(standardised(converted))))
    elif is_number(target) or target == pa.bool_():
        back = as_text(standardised(converted))
        is_same = pc.equal(text, back)
        if pa.types.is_floating(target):  # a whole one is written with or without its point
            is_same = pc.or_(is_same, pc.equal(text, joined(back, ".0")))
    elif is_native(target, "duckdb") and is_parsed(values.type, target):
        try:
            is_same = evaluate_on(f"TRY_CAST(v AS {target.type_name})::VARCHAR = v", text)
        except EvaluationError:  # a type that only the destination's file or one of its extensions knows
            is_same = converted.is_valid()
    else:
        is_same = converted.is_valid()
    return converted, np.flatnonzero(flags(text.is_valid()) & ~flags(is_same))


def _one_iso_spelling(text: pa.Array) -> pa.Array:
    text = pc.replace_substring_regex(pc.replace_substring(text, "T", " "), r"\+00(:00)?$", "Z")
    return pc.replace_substring_regex(text, r"(?:\.0*|(\.\d*[1-9])0*)(Z?)$", r"\1\2")
