"""Embulk's `in`."""

import posixpath
import re
from typing import Any

from openpyxl.utils import get_column_letter

from towpath.importers.draft import Draft
from towpath.importers.embulk_columns import TYPES, cast, declared, spelling
from towpath.importers.options import Options
from towpath.values.sql import literal, quoted

_BAD_ROWS = 1_000


def store_of(options: Options, draft: Draft, kind: str) -> tuple[str, str]:
    """Add the store's block. Return its name, and the folder that it stands for."""
    if kind == "file":
        prefix = options.text("path_prefix")
        folder = posixpath.dirname(prefix) if re.match(r"[/$~]", prefix) or ".." in prefix else "."
        if not folder:
            why = "it starts with a variable, so its folder is unknown. Put a / after the folder"
            options.refuse("path_prefix", why)
        return draft.blocks.add("files", "local-file-system", basepath=folder), folder.rstrip("/") + "/"
    bucket = options.text("bucket")
    options.drop(
        "maximum_retries initial_retry_interval_millis maximum_retry_interval_millis "
        "max_connection_retry tmp_path tmp_path_prefix content_type"
    )
    if kind == "gcs":
        credentials = draft.blocks.google(options)
        return draft.blocks.add(f"gcs-{bucket}", "gcs-bucket", bucket=bucket, gcp_credentials=credentials), ""
    options.choice("auth_method", dict.fromkeys(["basic", "env", "instance", "default"]), "basic")
    return draft.blocks.s3(bucket, draft.blocks.aws(options, "access_key_id", "secret_access_key")), ""


def files(options: Options, draft: Draft, kind: str, state: Options) -> None:
    store, folder = store_of(options, draft, kind)
    prefix = options.text("path") if "path" in options else options.text("path_prefix")
    if re.search(r"[*?[]", prefix):
        options.refuse("path_prefix", "its *, ? or [ would be taken for a wildcard")
    source = {"store": store, "path": prefix.removeprefix(folder)}
    if (pattern := options.text("path_match_pattern", ".*")) != ".*":
        if not (ending := re.fullmatch(r"(?:\.\*)?((?:\\\.|\w)+)\$", pattern)):
            options.refuse("path_match_pattern", r"only an ending, such as \.csv$, can be made a glob")
        source["path"] += "**" + ending[1].replace("\\", "")
    if last := state.text("last_path", None) or options.text("last_path", None):
        source["after_key"] = last.removeprefix(folder)
    options.keep("last_path", None)
    options.change("incremental", "Each file is appended or merged once, in any order. A replace reads them all.")
    options.drop("follow_symlinks stop_when_file_not_found skip_glacier_objects")
    for decoder in options.each("decoders"):
        decoder.choice("type", dict.fromkeys(["gzip", "bzip2", "zip", "zstd"]))
        decoder.change("type", "Compression is known from the content.")
    parser = options.section("parser")
    format = parser.choice("type", {"csv": _csv, "json": _json, "jsonl": _json})(parser)
    format["encoding"] = parser.text("charset", "utf-8")
    parser.drop("newline line_delimiter_recognized", "Any line end is read.")
    _reading(parser, draft, format, stops=False)
    draft.keys = {"flow": "load-files", "source": source} | draft.keys


def _reading(parser: Options, draft: Draft, format: dict[str, Any], *, stops: bool) -> None:
    if not (columns := declared(parser)):
        parser.refuse("columns", "it is required. `towpath guess` can write them")
    if format.get("type") == "jsonl":  # Embulk loads NULL for a key that an object lacks
        columns = [column | {"optional": True} for column in columns]
    if not parser.flag("stop_on_invalid_record", stops):
        format["max_bad_rows"] = _BAD_ROWS
        note = f"Up to {_BAD_ROWS:,} bad rows are kept in _towpath.rejects. More fail the run."
        parser.change("stop_on_invalid_record", note)
    if any(column["type"] == "boolean" for column in columns):
        parser.change("columns", "A boolean that is neither true nor false is a bad row, not false.")
    draft.keys |= {"format": format, "columns": columns}
    draft.types = {column["name"]: column["type"] for column in columns}


def _csv(parser: Options) -> dict[str, Any]:
    quote, escape = parser.text("quote", '"'), parser.text("escape", "\\")
    format = {
        "header": False,
        "skip_lines": parser.number("skip_header_lines", int(parser.flag("header_line"))),
        "delimiter": parser.text("delimiter", ","),
        "quote": quote or "none",
        "escape": escape if quote and escape != quote else None,
        "trim": parser.flag("trim_if_not_quoted"),
        "comment": parser.text("comment_line_marker", None),
    }
    if (null := parser.text("null_string", None)) is not None:
        format |= {"null_values": [null], "quoted_nulls": True, "keep_empty": bool(null)}
    parser.forbid("allow_optional_columns allow_extra_columns", "a row must have every field, and no more")
    parser.choice("quotes_in_quoted_fields", {"ACCEPT_ONLY_RFC4180_ESCAPED": None}, "ACCEPT_ONLY_RFC4180_ESCAPED")
    parser.drop("max_quoted_size_limit", "A field may hold 16 MiB.")
    parser.drop("default_date", "A format must have the date in it.")
    return format


def _json(parser: Options) -> dict[str, Any]:
    parser.forbid("root flatten_json_array", "each line must be one object")
    parser.drop("default_typecast invalid_string_escapes", "A value that does not fit is a bad row.")
    return {"type": "jsonl"}


def sheet(options: Options, draft: Draft, kind: str, state: Options) -> None:
    url, credentials = options.text("spreadsheets_url"), draft.blocks.google(options)
    book = draft.blocks.add("sheet", "google-sheet", spreadsheet=url, credentials=credentials)
    skipped, null = options.number("start_row", 1) - 1, options.text("null_string", "")
    format = {"header": False, "skip_lines": skipped, "null_values": [null] if null else []}
    _reading(options, draft, format, stops=True)
    if options.number("end_row", -1) != -1:
        options.refuse("end_row", "a tab is read to its end")
    options.change("end_row", "The tab is read to its end, past blank rows.")
    options.change("value_render_option", "Cells are read as the values that they hold.")
    options.drop("max_fetch_rows default_typecast")
    first = max(options.number("start_column", 1), 1)
    span = f"{get_column_letter(first)}:{get_column_letter(first + len(draft.types or ()) - 1)}"
    source = {"workbook": book, "tab": options.text("worksheet_title"), "range": span}
    draft.keys = {"flow": "load-sheet", "source": source} | draft.keys


def database(options: Options, draft: Draft, kind: str, state: Options) -> None:
    def name(text: str) -> str:
        return f"`{text}`" if kind == "mysql" else quoted(text)

    source, schema = {"database": draft.blocks.login(options, kind)}, options.text("schema", None)
    if "query" in options:
        if schema not in (None, "public"):
            options.refuse("schema", "name the schema in the query instead")
        query = options.text("query").strip().rstrip(";")
    else:
        table = ".".join(map(name, filter(None, [schema, options.text("table")])))
        clauses = {
            "SELECT": options.text("select", "*"),
            "FROM": table,
            "WHERE": options.text("where", ""),
            "ORDER BY": options.text("order_by", ""),
        }
        query = " ".join(f"{word} {text}" for word, text in clauses.items() if text)
    if "{date:" in query:
        options.refuse("query", "it has Liquid's date in it. Write :date there")
    if options.flag("incremental"):
        if not isinstance(columns := options.keep("incremental_columns", None), list) or not columns:
            options.refuse("incremental_columns", "list them, since the primary key is not known offline")
        source["cursor"], draft.cursor_columns = columns[0], columns
        options.change("incremental", "A cursor, which reads a little again and so merges.")
        if last := state.keep("last_record", None) or options.keep("last_record", None):
            value = str(last[0])
            if not re.fullmatch(r"-?\d+", value):
                value = literal(value.replace("T", " ").rstrip("Z"))
            query = f"SELECT * FROM ({query}\n) AS embulk WHERE {name(columns[0])} >= {value}"
    options.drop("incremental_columns last_record", "The cursor starts there.")
    options.drop("fetch_rows use_legacy_datetime_code default_timezone statement_timeout_millis")
    options.forbid(
        "use_raw_query_with_incremental", "take the :placeholders out of the query, and this option with them"
    )
    options.forbid("before_setup before_select after_select", "a source is only read")
    options.forbid("default_column_options", "cast those columns in the query")
    options.change("type", "In a new table, numerics and dates keep their types. An existing table keeps its own.")
    draft.keys = {"flow": "copy-query", "source": source | {"query": query}}
    for column in (columns_given := options.section("column_options", required=False)):
        each = columns_given.section(column)
        each.drop("value_type", "Values are read exactly.")
        if "type" in each:
            type = each.choice("type", TYPES)
            sql = cast(quoted(column), None, type, *spelling(each, options, "timestamp_format"), each)
            draft.add(column, sql, type)
