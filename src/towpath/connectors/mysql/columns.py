"""The type of each column of a MySQL result, and the SQL that selects its values exactly."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pymysql.charset import charset_by_id
from pymysql.constants import FIELD_TYPE, FLAG

from towpath.values.types import TYPES, decimal

_BINARY = 63
_ALWAYS_UNICODE = ("utf8", "utf8mb3", "utf8mb4", "latin1")  # every character of these has a code point
_TYPES = {
    **dict.fromkeys([FIELD_TYPE.TINY, FIELD_TYPE.SHORT, FIELD_TYPE.INT24, FIELD_TYPE.LONG], TYPES["integer"]),
    FIELD_TYPE.LONGLONG: TYPES["integer"],
    FIELD_TYPE.YEAR: TYPES["integer"],
    FIELD_TYPE.FLOAT: pa.float32(),
    FIELD_TYPE.DOUBLE: TYPES["float"],
    FIELD_TYPE.DATE: TYPES["date"],
    FIELD_TYPE.TIME: TYPES["time"],
    FIELD_TYPE.DATETIME: TYPES["datetime"],
    FIELD_TYPE.TIMESTAMP: TYPES["timestamp"],
    FIELD_TYPE.JSON: TYPES["json"],
    FIELD_TYPE.NULL: TYPES["string"],
}


@dataclass(frozen=True)
class Guard:
    """A condition, in SQL, under which a column's value would not arrive exactly."""

    column: str
    condition: str
    problem: str


def quote(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def arrow_type(field: Any) -> pa.DataType:
    is_unsigned = bool(field.flags & FLAG.UNSIGNED)
    if field.type_code in (FIELD_TYPE.DECIMAL, FIELD_TYPE.NEWDECIMAL):
        return decimal(max(field.length - bool(field.scale) - (not is_unsigned), field.scale), field.scale)
    if field.type_code == FIELD_TYPE.BIT:
        return TYPES["integer"] if field.length < 64 else decimal(20, 0)
    if field.type_code == FIELD_TYPE.LONGLONG and is_unsigned:
        return decimal(20, 0)
    return _TYPES.get(field.type_code) or TYPES["bytes" if field.charsetnr == _BINARY else "string"]


def exactly(field: Any, offset: str | None) -> str:
    """MySQL would send a FLOAT with six digits and a TIMESTAMP with no zone. `offset` is the session's, if fixed."""
    name = quote(field.name)
    if field.type_code == FIELD_TYPE.FLOAT:
        return f"{name} + 0e0"
    if field.type_code == FIELD_TYPE.BIT:
        return f"{name} + 0"
    if field.type_code != FIELD_TYPE.TIMESTAMP:
        return name
    if offset:
        return f"CONCAT({name}, '{offset}')"
    # A zero date stays as it is, to be refused. UNIX_TIMESTAMP makes 0 or NULL of it.
    instant = f"CONCAT(TIMESTAMP '1970-01-01 00:00:00' + INTERVAL UNIX_TIMESTAMP({name}) SECOND, 'Z')"
    return f"IF(UNIX_TIMESTAMP({name}) > 0, {instant}, CONCAT({name}))"


def may_lose_characters(field: Any) -> bool:
    """Whether the column is text in a character set that Unicode may not cover, such as sjis."""
    if arrow_type(field) != TYPES["string"] or field.charsetnr == _BINARY:
        return False
    try:
        charset: Any = charset_by_id(field.charsetnr)
    except KeyError:
        return True
    return charset.name not in _ALWAYS_UNICODE


def lost_character_guard(column: str) -> Guard:
    """MySQL sends a question mark for a character that it cannot convert, with no warning."""
    name = quote(column)
    stored, sent = (f"CHAR_LENGTH(REPLACE({text}, '?', ''))" for text in (name, f"CONVERT({name} USING utf8mb4)"))
    return Guard(
        column,
        f"{stored} <> {sent}",
        "the text has bytes that are not a character in the column's character set. In `source.query`, name the "
        f"right one, as in CONVERT(BINARY {name} USING cp932), or select BINARY {name}.",
    )


def repeated_hour_guard(column: str) -> Guard:
    """MySQL computes in local time, and takes a local time that occurs twice for the earlier instant."""
    at = f"FLOOR(UNIX_TIMESTAMP({quote(column)}))"
    put_back = f"(86400 - TIMESTAMPDIFF(SECOND, FROM_UNIXTIME({at}), FROM_UNIXTIME({at} + 86400)))"
    return Guard(
        column,
        f"{put_back} > 0 AND FROM_UNIXTIME({at} + {put_back}) = FROM_UNIXTIME({at})",
        "the time occurs twice as daylight saving ends, and MySQL forgets which was meant once a TIMESTAMP has been "
        "through a function or a UNION. Select the table's column itself, or set `timezone: UTC`.",
    )
