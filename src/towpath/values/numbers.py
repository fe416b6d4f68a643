"""Parse integers, decimals and floats. A value that does not fit exactly becomes NULL, for the caller to report."""

import re
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from towpath.values.arrays import flags, longest, only, text_bytes
from towpath.values.types import Spelling

_FLOAT = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)$"
_EXPONENT = r"^[+-]?\d*\.?\d+[eE][+-]?\d{1,3}$"


def cast_plain_numbers(text: pa.Array, target: pa.DataType, spelling: Spelling) -> pa.Array | None:
    """Use Arrow's own cast, or return None where it might read hexadecimal or let a long decimal wrap around."""
    if spelling.decimal != "." or text_bytes(text)[0].max(initial=0) > ord("9"):
        return None
    if pa.types.is_decimal(target) and longest(text) > 38 - target.scale:
        return None
    values = text.cast(target)
    # From there on, a whole number may have no float of its own.
    return None if pa.types.is_floating(target) and pc.max(pc.abs(values)).as_py() >= 2**53 else values


def _normalised(text: pa.Array, spelling: Spelling) -> pa.Array:
    """Rewrite the numbers with no grouping, a point for a decimal mark and an ASCII sign."""
    text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
    if mark := spelling.thousands:
        if mark == " ":
            text = pc.replace_substring_regex(text, "[\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]", " ")
        escaped = f"\\x{{{ord(mark):x}}}"
        grouped = pc.match_substring_regex(
            text,
            rf"^[+-]?[1-9]\d{{0,2}}(({escaped}\d\d)*|({escaped}\d{{3}})*){escaped}\d{{3}}({re.escape(spelling.decimal)}\d*)?$",
        )
        text = pc.if_else(grouped, pc.replace_substring(text, mark, ""), text)
    if spelling.decimal != ".":
        text = pc.replace_substring(only(text, pc.invert(pc.match_substring(text, "."))), spelling.decimal, ".")
    return text


def without_exponents(text: pa.Array) -> pa.Array:
    rare = flags(pc.match_substring_regex(text, _EXPONENT))
    if not rare.any():
        return text
    spelt = [format(Decimal(value), "f") for value in text.filter(rare).to_pylist()]
    return pc.replace_with_mask(text, rare, pa.array(spelt, pa.string()))


def _fixed_point(text: pa.Array, target: pa.DataType) -> pa.Array:
    whole_digits = target.precision - target.scale
    fits = pc.match_substring_regex(text, rf"^[+-]?0*\d{{0,{whole_digits}}}(\.\d{{0,{target.scale}}}0*)?$")
    text = only(text, pc.and_(fits, pc.match_substring_regex(text, r"\d")))
    # Arrow reads all the digits into one integer before it rescales, and surplus zeros would overflow it.
    if longest(text) > 38 - target.scale:
        text = pc.replace_substring_regex(text, r"(\.\d+?)0*$", r"\1")
    return text.cast(target)


def parse_decimals(text: pa.Array, target: pa.DataType, spelling: Spelling) -> pa.Array:
    return _fixed_point(without_exponents(_normalised(text, spelling)), target)


def parse_integers(text: pa.Array, target: pa.DataType, spelling: Spelling) -> pa.Array:
    """`12.0` is twelve. `1.000` could be a thousand, and `1.2E+11` is a number that a spreadsheet has cut short."""
    if not spelling.thousands:
        unsure = pc.match_substring_regex(text, rf"^[+-]?[1-9]\d{{0,2}}{re.escape(spelling.decimal)}000$")
        text = only(text, pc.invert(unsure))
    wide = _fixed_point(_normalised(text, spelling), pa.decimal128(20, 0))
    limits = np.iinfo(str(target))
    low, high = (pa.scalar(Decimal(limit), wide.type) for limit in (limits.min, limits.max))
    return only(wide, pc.and_(pc.greater_equal(wide, low), pc.less_equal(wide, high))).cast(target)


def parse_floats(text: pa.Array, target: pa.DataType, spelling: Spelling) -> pa.Array:
    text = _normalised(text, spelling)
    text = only(text, pc.match_substring_regex(text, _FLOAT))
    values = text.cast(pa.float64())
    size = np.abs(values.to_numpy(zero_copy_only=False))
    lost = np.zeros(len(text), bool)
    if (extreme := (size == 0) | (size == np.inf)).any():
        lost |= extreme & flags(pc.match_substring_regex(text, r"^[^eE]*[1-9]"))
    for at in np.flatnonzero((size >= 2**53) & ~lost):
        written = text[at].as_py()
        lost[at] = written.lstrip("+-").isdigit() and Decimal(written) != Decimal(float(written))
    if target != pa.float64():
        narrow = values.cast(target, safe=False)
        reads_back = pc.or_(pc.equal(narrow, values), pc.equal(narrow.cast(pa.string()).cast(pa.float64()), values))
        lost |= ~flags(pc.or_(reads_back, pc.is_nan(values)))
        values = narrow
    return only(values, ~lost)
