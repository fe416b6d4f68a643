"""Convert a column from any type to another. Every value arrives unchanged or is reported.

Conversions between types go by way of text, so what "fits exactly" means is decided in one place.
"""

from contextlib import suppress
from dataclasses import replace

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from towpath.values.arrays import Numbers, flags, only, plain
from towpath.values.engine import evaluate_on
from towpath.values.moments import cast_iso_moments, parse_moments
from towpath.values.numbers import cast_plain_numbers, parse_decimals, parse_floats, parse_integers, without_exponents
from towpath.values.types import TYPES, Spelling, is_native, is_native_number, standard, type_name

_TRUE = ["true", "t", "yes", "y", "on", "1"]
_FALSE = ["false", "f", "no", "n", "off", "0"]
_PROBE = 256
_NO_ROWS = np.empty(0, np.int64)


def convert(values: pa.Array, target: pa.DataType, spelling: Spelling) -> tuple[pa.Array, Numbers]:
    """Return the values as `target`, and the positions of those that do not fit, which become NULL."""
    if values.type == target:
        return values, _NO_ROWS
    if values.null_count == len(values):
        return pa.nulls(len(values), target), _NO_ROWS
    if getattr(target, "unit", "us") != "us":
        return _coarser(values, target, spelling)
    is_numeric = is_native_number(values.type)
    values = standardised(values)
    if values.type == target:
        return values, _NO_ROWS
    text = as_text(values)
    if is_native(target) or target == pa.string():
        return text.cast(target), _lost(values, text)
    if is_numeric or values.type != pa.string():
        text, spelling = _respelt(values, text, target, spelling)
    if (converted := _try_cast(text, target, spelling)) is not None:
        return converted, _lost(values, converted)
    if target == pa.binary() and not spelling.format:
        return text.cast(target), _NO_ROWS
    text = pc.utf8_trim_whitespace(text)
    markers = spelling.null_values if target == pa.binary() else ("", *spelling.null_values)
    blank = pc.is_in(text, pa.array(markers, pa.string()))
    converted = _parse(only(text, pc.invert(blank)), target, spelling)
    return converted, np.flatnonzero(flags(converted.is_null()) & flags(values.is_valid()) & ~flags(blank))


def _coarser(values: pa.Array, target: pa.DataType, spelling: Spelling) -> tuple[pa.Array, Numbers]:
    """Convert for an existing column of whole seconds or milliseconds, which the database would round to."""
    fine, misfits = convert(values, standard(target), spelling)
    coarse = fine.cast(target, safe=False)
    coarse = only(coarse, pc.equal(coarse.cast(fine.type), fine))
    return coarse, np.union1d(misfits, _lost(fine, coarse))


def _lost(before: pa.Array, after: pa.Array) -> Numbers:
    if before.null_count == after.null_count:
        return _NO_ROWS
    return np.flatnonzero(flags(after.is_null()) & flags(before.is_valid()))


def standardised(values: pa.Array) -> pa.Array:
    """Return the values in the pipeline type that holds them. Only time finer than microseconds is dropped."""
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    target = standard(values.type)
    if values.type == target:
        return values
    if pa.types.is_nested(values.type):
        return evaluate_on("to_json(v)::VARCHAR", values).cast(target)
    if isinstance(values.type, pa.UuidType) or pa.types.is_duration(values.type) or pa.types.is_interval(values.type):
        return evaluate_on("v::VARCHAR", values)
    if pa.types.is_float32(values.type):
        values = values.cast(pa.string())  # 0.1 stays 0.1, where widening would give 0.10000000149
    return pc.cast(plain(values), options=pc.CastOptions(target, allow_time_truncate=True))


def as_text(values: pa.Array) -> pa.Array:
    """Write values of a pipeline type as text that reads back the same. Bytes that are not UTF-8 become NULL."""
    if pa.types.is_binary(values.type):
        return evaluate_on("try(decode(v))", values)
    text = plain(values).cast(pa.string())
    if pa.types.is_decimal(values.type):
        return without_exponents(text) if values.type.scale > 6 else text
    if pa.types.is_timestamp(values.type) or pa.types.is_time(values.type):
        return pc.replace_substring(text, ".000000", "")
    return text


def exported_text(values: pa.Array) -> pa.Array:
    """Write values of any type as text, with bytes in base64."""
    return evaluate_on("base64(v)", values) if values.type == pa.binary() else as_text(standardised(values))


def wall_clock(instants: pa.Array, timezone: str) -> pa.Array:
    return evaluate_on(f"timezone('{timezone}', v)", instants)


def _respelt(values: pa.Array, text: pa.Array, target: pa.DataType, spelling: Spelling) -> tuple[pa.Array, Spelling]:
    """Typed values have our spelling, not the file's; but a number may be a date in the column's format."""
    if pa.types.is_floating(values.type) and not pa.types.is_floating(target):
        text = without_exponents(text)
    if pa.types.is_timestamp(values.type) and values.type.tz and pa.types.is_date(target):
        text = as_text(wall_clock(values, spelling.timezone))
    format = None if pa.types.is_temporal(values.type) else spelling.format
    # With a grouping mark named, 1.000 is not ambiguous.
    return text, replace(spelling, format=format, decimal=".", thousands=",", null_values=())


def _try_cast(text: pa.Array, target: pa.DataType, spelling: Spelling) -> pa.Array | None:
    # A quoted null marker such as "-1" would be read as a value.
    markers = [each for each in spelling.null_values if each[-1:].isdigit() or each.lower() in _TRUE + _FALSE]
    if text.null_count == len(text) or (markers and pc.any(pc.is_in(text, pa.array(markers))).as_py()):
        return None
    # Try a few values first, because a cast that fails takes ten times as long as one that works.
    probe = text[:_PROBE]
    if len(text) > 16 * _PROBE and probe.null_count < _PROBE and _try_cast(probe, target, spelling) is None:
        return None
    with suppress(pa.ArrowInvalid):
        if pa.types.is_temporal(target):
            return cast_iso_moments(text, target, spelling)
        if pa.types.is_integer(target) or pa.types.is_decimal(target) or target == pa.float64():
            return cast_plain_numbers(text, target, spelling)
        if target == pa.bool_():
            return text.cast(target)
    return None


def _parse(text: pa.Array, target: pa.DataType, spelling: Spelling) -> pa.Array:
    if pa.types.is_temporal(target):
        return parse_moments(text, target, spelling)
    if pa.types.is_integer(target):
        return parse_integers(text, target, spelling)
    if pa.types.is_decimal(target):
        return parse_decimals(text, target, spelling)
    if pa.types.is_floating(target):
        return parse_floats(text, target, spelling)
    if target == pa.bool_():
        return pc.less(pc.index_in(pc.ascii_lower(text), pa.array(_TRUE + _FALSE)), len(_TRUE))
    if target == TYPES["json"]:
        return only(text, _is_json(text)).cast(target)
    if spelling.format == "hex":
        return evaluate_on("CASE WHEN length(v) % 2 = 0 THEN try(unhex(v)) END", text)
    return evaluate_on("try(from_base64(v))", text)


def _is_json(text: pa.Array) -> Numbers:
    valid = flags(evaluate_on("json_valid(v)", text)).copy()
    # DuckDB lets NaN and trailing commas pass; BigQuery and PostgreSQL do not.
    for at in np.flatnonzero(valid & flags(pc.match_substring_regex(text, r"(?i),\s*[]}]|(^|[\s:,[-])(nan|inf)"))):
        try:
            msgspec.json.decode(text[at].as_py(), type=msgspec.Raw)
        except msgspec.DecodeError, RecursionError:
            valid[at] = False
    return valid


def misfit(target: pa.DataType, spelling: Spelling) -> str:
    """Say why a value did not convert and how to fix that, without quoting the value."""
    name = type_name(target)
    nulls = "List texts that mean NULL in `format.null_values`"
    if pa.types.is_temporal(target):
        what = f"is not a real {name}" + {
            "datetime": " without a zone",
            "timestamp": "" if spelling.timezone == "UTC" else f" that occurs exactly once in {spelling.timezone}",
        }.get(name, "")
        if spelling.format:
            return f"{what} in the format `{spelling.format}`. Check the column's `format`. {nulls}"
        example = "%H.%M" if name == "time" else "%d/%m/%Y"
        usual = {"time": "as 13:45:00", "date": "year first, with no time of day"}.get(name, "year first")
        return f"{what}, written {usual}. For another spelling give the column a `format`, such as `{example}`. {nulls}"
    if pa.types.is_integer(target) or pa.types.is_decimal(target) or pa.types.is_floating(target):
        return (
            f"is not a number that fits {name} exactly. Check the column's `type`, "
            f"and `format.decimal` and `format.thousands`. {nulls}"
        )
    if target == pa.bool_():
        return f"is not a boolean ({'/'.join(_TRUE)} or {'/'.join(_FALSE)}). {nulls}"
    return f"is not valid {spelling.format or {'json': 'JSON'}.get(name, 'UTF-8 text')}. Check the column's `type`"
