"""Embulk's types, time zones and formats."""

import re
from typing import Any

from towpath.importers.options import Options
from towpath.values.sql import literal

TYPES = {
    "string": "string",
    "long": "integer",
    "double": "float",
    "boolean": "boolean",
    "timestamp": "timestamp",
    "json": "json",
}
USUAL_FORMAT = "%Y-%m-%d %H:%M:%S.%N %z"
_IN_DUCKDB = {"%F": "%Y-%m-%d", "%T": "%H:%M:%S", "%L": "%g", "%3N": "%g", "%6N": "%f", "%N": "%n", "%9N": "%n"}
_SQL_TYPES = {"string": "VARCHAR", "integer": "BIGINT", "float": "DOUBLE", "boolean": "BOOLEAN", "json": "JSON"}


def zone_of(name: str) -> str:
    if whole_hours := re.fullmatch(r"([+-])0?(\d\d?):?00", name):
        return f"Etc/GMT{'+' if whole_hours[1] == '-' else '-'}{whole_hours[2]}"
    return {"JST": "Asia/Tokyo", "KST": "Asia/Seoul"}.get(name, name)


def spelling(column: Options, parent: Options, key: str = "format", usual: str = USUAL_FORMAT) -> tuple[str, str]:
    """Return a timestamp column's format and zone. The defaults are its parent's."""
    format, zone = parent.text("default_timestamp_format", usual), parent.text("default_timezone", "UTC")
    return column.text(key, format) or format, zone_of(column.text("timezone", zone) or zone)


def keep_defaults(options: Options) -> None:
    """Account for the default format and zone, even if no column uses them."""
    options.text("default_timestamp_format", None)
    options.text("default_timezone", None)


def declared(parser: Options) -> list[dict[str, Any]]:
    columns = []
    keep_defaults(parser)
    for column in parser.each("columns"):
        found = {"name": column.text("name"), "type": column.choice("type", TYPES)}
        format, zone = spelling(column, parser)
        column.forbid("date element_at")
        if found["type"] == "timestamp":
            found |= {"format": format, "timezone": zone}
        columns.append(found)
    return columns


def cast(sql: str, was: str | None, type: str, format: str, zone: str, options: Options) -> str:
    """Return SQL that casts as Embulk does. `was` is the present type, or None if only the source knows it."""
    local = f"timezone({literal(zone)}, CAST({sql} AS TIMESTAMPTZ))"

    def pattern() -> str:
        letters = "YymdHMSbBaApIj" if type == "string" else "YymdHMSbBaApIjz"
        if set(re.findall(r"%\d?.", format)) - {*_IN_DUCKDB, *(f"%{each}" for each in letters)}:
            options.refuse("format", "this format cannot be carried over. Give another")
        return literal(re.sub(r"%\d?.", lambda found: _IN_DUCKDB.get(found[0], found[0]), format))

    if was == type:
        return sql
    if type == "timestamp" and was in ("integer", "float"):
        return f"to_timestamp({sql})"
    if type == "timestamp" and (was or "format" in options):
        if "%z" in format:
            return f"CAST(strptime({sql}, {pattern()}) AS TIMESTAMPTZ)"
        return f"timezone({literal(zone)}, CAST(strptime({sql}, {pattern()}) AS TIMESTAMP))"
    if type == "datetime":
        return f"CAST({sql} AS TIMESTAMP)" if was == "string" else local
    if type == "date":
        return f"CAST({sql if was == 'string' else local} AS DATE)"
    if type == "string" and (was == "timestamp" if was else "format" in options or "timestamp_format" in options):
        return f"strftime({local}, {pattern()})"
    if was == "timestamp":
        sql, was = f"epoch({sql})", "float"
    if type == "integer" and was == "string":
        sql = f"IF(regexp_matches({sql}, '[.eE_xX]'), 'no integer', {sql})"  # which SQL would round
    if type == "integer" and was in ("float", None):
        sql = f"trunc({sql})"  # as Java does, where SQL would round
    return f"CAST({sql} AS {_SQL_TYPES.get(type, 'TIMESTAMPTZ')})"
