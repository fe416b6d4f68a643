"""Write rows as the lines of a CSV or JSON Lines file."""

import json

import pyarrow as pa
import pyarrow.compute as pc

from towpath.values.arrays import as_lines, joined, only, plain
from towpath.values.convert import exported_text, wall_clock
from towpath.values.engine import evaluate_on
from towpath.values.types import TYPES, is_number

# What a spreadsheet would run as a formula, or turn into a number or date that reads differently.
_MISREAD = r"^\s*[=+\-@＝＋－＠]|^[\t\r]|^(0\d+|\d{12,}|\d+\.?\d*[eE][+-]?\d+|\d{1,2}[-/]\d{1,2})$"
_LONG_NUMBER = r"[1-9](\.?\d){14}[\d.]*[1-9]|^-?\d{16}"


def csv_lines(columns: list[pa.Array], delimiter: str, spreadsheet_zone: str | None) -> memoryview:
    """Text is always quoted, which tells an empty text from NULL. The zone is given only for spreadsheets."""

    def field(values: pa.Array) -> pa.Array:
        if spreadsheet_zone and values.type == TYPES["timestamp"]:
            values = wall_clock(values, spreadsheet_zone)
        text = exported_text(values)
        is_bare = is_number(values.type) or pa.types.is_temporal(values.type) or values.type == pa.bool_()
        if spreadsheet_zone and (not is_bare or (is_number(values.type) and not pa.types.is_floating(values.type))):
            misread = pc.match_substring_regex(text, _LONG_NUMBER if is_bare else _MISREAD)
            text = pc.if_else(misread, joined("'", text), text)
        return (text if is_bare else joined('"', pc.replace_substring(text, '"', '""'), '"')).fill_null("")

    return as_lines(list(map(field, columns)), delimiter, "\r\n" if spreadsheet_zone else "\n")


def json_lines(rows: pa.RecordBatch) -> memoryview:
    fields = [
        joined(f"{'' if at else '{'}{json.dumps(name, ensure_ascii=False)}:", _json(values).fill_null("null"))
        for at, (name, values) in enumerate(zip(rows.column_names, rows.columns, strict=True))
    ]
    return as_lines(fields, ",", "}\n")


def _json(values: pa.Array) -> pa.Array:
    if values.type == TYPES["json"]:  # a line break in it can only be white space
        return pc.replace_substring_regex(plain(values), r"[\r\n]+", " ")
    text = exported_text(values)
    if values.type == pa.bool_():
        return text
    if is_number(values.type):  # JSON has no NaN or infinity
        return pc.coalesce(only(text, pc.match_substring_regex(text, r"\d$")), joined('"', text, '"'))
    return evaluate_on("to_json(v)::VARCHAR", text)
