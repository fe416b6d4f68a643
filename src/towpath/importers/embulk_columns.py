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
    """A timestamp's format and zone."""
    format, zone = parent.text("default_timestamp_format", usual), parent.text("default_timezone", "UTC")
    return column.text(key, format) or format, zone_of(column.text("timezone", zone) or zone)


def declared(parser: Options) -> list[dict[str, Any]]:
    columns = []
    spelling(parser.section("", required=False), parser)
    for column in parser.each("columns"):
        found = {"name": column.text("name"), "type": column.choice("type", TYPES)}
        format, zone = spelling(column, parser)
        column.forbid("date element_at")
        if found["type"] == "timestamp":
            found |= {"format": format, "timezone": zone}
        columns.append(found)
    return columns


def cast(sql: str, was: str | None, type: str, format: str, zone: str, options: Options) -> str:
    """`was` is None where only the source database knows."""

    def pattern() -> str:
        if set(re.findall(r"%\d?.", format)) - {
            *_IN_DUCKDB,
            *(f"%{each}" for each in "YymdHMSbBaApIj" + "z" * (type != "string")),
        }:
            options.refuse("format", "this format cannot be carried over. Give another")
        return literal(re.sub(r"%\d?.", lambda found: _IN_DUCKDB.get(found[0], found[0]), format))

    if was == type:
        return sql
    if type == "timestamp" and was in ("integer", "float"):
        return f"to_timestamp({sql})"
    if type == "timestamp" and (was or "format" in options):
        parsed = f"strptime({sql}, {pattern()})"
        return (
            f"CAST({parsed} AS TIMESTAMPTZ)"
            if "%z" in format
            else f"timezone({literal(zone)}, CAST({parsed} AS TIMESTAMP))"
        )
    if type == "datetime":
        return (
            f"CAST({sql} AS TIMESTAMP)" if was == "string" else f"timezone({literal(zone)}, CAST({sql} AS TIMESTAMPTZ))"
        )
    if type == "date":
        return (
            f"CAST(timezone({literal(zone)}, CAST({sql} AS TIMESTAMPTZ)) AS DATE)"
            if was != "string"
            else f"CAST({sql} AS DATE)"
        )
    if type == "string" and (
        was == "timestamp" or (not was and ("format" in options or "timestamp_format" in options))
    ):
        return f"strftime(timezone({literal(zone)}, CAST({sql} AS TIMESTAMPTZ)), {pattern()})"
    if was == "timestamp":
        sql, was = f"epoch({sql})", "float"
    if type == "integer" and was == "string":
        sql = f"IF(regexp_matches({sql}, '[.eE_xX]'), 'no integer', {sql})"  # which SQL would round
    if type == "integer" and was in ("float", None):
        sql = f"trunc({sql})"  # as Java does, where SQL would round
    return f"CAST({sql} AS {_SQL_TYPES.get(type, 'TIMESTAMPTZ')})"
