"""The pipeline's column types as Arrow types."""

import re
from dataclasses import dataclass

import pyarrow as pa

TYPES = {
    "string": pa.string(),
    "integer": pa.int64(),
    "float": pa.float64(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "datetime": pa.timestamp("us"),
    "timestamp": pa.timestamp("us", "UTC"),
    "json": pa.json_(),
    "bytes": pa.binary(),
}
_NAMES = {str(type): name for name, type in TYPES.items()}


@dataclass(frozen=True)
class Spelling:
    """How a column's values are written as text."""

    format: str | None = None
    timezone: str = "UTC"
    decimal: str = "."
    thousands: str | None = None
    null_values: tuple[str, ...] = ()
    from_cells: bool = False  # a sheet's real dates arrive in ISO form, whatever `format` says of its text


def decimal(precision: int, scale: int) -> pa.DataType:
    return (pa.decimal128 if precision <= 38 else pa.decimal256)(precision, scale)


def native(engine: str, sql_type: str) -> pa.DataType:
    """Return a type that is one database's own, such as a UUID. Its values travel as that database's text."""
    return pa.opaque(pa.string(), sql_type, engine)


def is_native(type: pa.DataType, engine: str | None = None) -> bool:
    return isinstance(type, pa.OpaqueType) and engine in (None, type.vendor_name)


NUMBER = native("postgres", "numeric")  # a decimal of no stated size
SIZED_NUMBER = decimal(38, 9)  # what that becomes where a size is needed


def is_number(type: pa.DataType) -> bool:
    return bool(type == NUMBER or pa.types.is_integer(type) or pa.types.is_floating(type) or pa.types.is_decimal(type))


def is_native_number(type: pa.DataType) -> bool:
    """Whether it is a database's own type of exact numbers, too wide for a decimal of ours or of no stated size."""
    return is_native(type) and bool(re.fullmatch(r"numeric(\(.*\))?|BIGNUM", type.type_name))


def portable(type: pa.DataType) -> pa.DataType:
    """Return the type to use outside a database, where its own types are text."""
    return pa.string() if is_native(type) and type != NUMBER else type


def arrow_type(name: str) -> pa.DataType:
    return TYPES[name] if name in TYPES else decimal(*map(int, re.findall(r"\d+", name)))


def type_name(type: pa.DataType) -> str:
    if pa.types.is_decimal(type):
        return f"decimal({type.precision},{type.scale})"
    return str(type.type_name) if is_native(type) else _NAMES.get(str(type), str(type))


def standard(type: pa.DataType) -> pa.DataType:
    """Return the pipeline type that holds every value of an Arrow type."""
    kinds = pa.types
    if kinds.is_dictionary(type):
        return standard(type.value_type)
    if kinds.is_uint64(type):
        return decimal(20, 0)
    if kinds.is_decimal(type):
        return decimal(type.precision, type.scale)
    if kinds.is_timestamp(type):
        return TYPES["timestamp" if type.tz else "datetime"]
    for name, tests in {
        "integer": [kinds.is_integer],
        "float": [kinds.is_floating],
        "boolean": [kinds.is_boolean],
        "date": [kinds.is_date],
        "time": [kinds.is_time],
        "json": [kinds.is_nested, lambda type: isinstance(type, pa.JsonType)],
        "bytes": [kinds.is_binary, kinds.is_large_binary, kinds.is_binary_view, kinds.is_fixed_size_binary],
    }.items():
        if any(test(type) for test in tests):
            return TYPES[name]
    return TYPES["string"]
