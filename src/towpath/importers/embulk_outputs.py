"""Embulk's `out`."""

import re
from typing import Any

from towpath.importers.draft import Draft
from towpath.importers.embulk_columns import cast, keep_defaults, spelling
from towpath.importers.embulk_inputs import store_of
from towpath.importers.options import REQUIRED, Options
from towpath.values.sql import quoted

_MODES = {
    **dict.fromkeys(["append", "append_direct", "insert", "insert_direct"], "append"),
    **dict.fromkeys(["replace", "truncate_insert", "delete_in_advance"], "replace"),
    **dict.fromkeys(["merge", "merge_direct"], "merge"),
}
_BIGQUERY_TYPES = {
    name.upper(): name for name in ("string", "integer", "float", "boolean", "timestamp", "date", "datetime", "json")
}
_BIGQUERY_TUNING = (
    "auto_create_dataset auto_create_table compression source_format path_prefix file_ext sequence_format gcs_bucket "
    "auto_create_gcs_bucket delete_from_local_when_job_end job_status_max_polling_time job_status_polling_interval "
    "is_skip_job_result_check with_rehearsal rehearsal_counts abort_on_error prevent_duplicate_insert retries "
    "open_timeout_sec timeout_sec send_timeout_sec read_timeout_sec sdk_log_level progress_log_interval encoding "
    "field_delimiter allow_quoted_newlines formatter encoders temporary_table_expiration"
)


def _table(options: Options, draft: Draft, database: str, table: str, default_mode: str = REQUIRED) -> dict[str, Any]:
    mode = options.choice("mode", _MODES, default_mode)
    key = options.keep("merge_keys", [])
    options.forbid("merge_rule before_load after_load role_name")
    if mode == "replace":
        options.change("mode", "The rows are replaced, and the table stays. With no rows the run fails.")
    if cursor := draft.cursor_columns:
        if mode == "replace" or (mode == "append" and len(cursor) == 1 and cursor[0].lower() != "id"):
            why = "a cursor needs a unique key. Use merge with `merge_keys`, or add the id to `incremental_columns`"
            options.refuse("mode", why)
        if mode == "append":
            options.change("mode", "A merge on the incremental columns, which must be unique together.")
            mode, key = "merge", cursor
    if mode == "merge" and not key:
        options.refuse("merge_keys", "list them, since the primary key is not known offline")
    return {"database": database, "table": table, "mode": mode, "key": key if mode == "merge" else []}


def bigquery(options: Options, draft: Draft, kind: str) -> dict[str, Any]:
    block = draft.blocks.add("bigquery", "bigquery-warehouse", gcp_credentials=draft.blocks.google(options))
    if re.search(r"\$(?!\{)|%[^Ymdy]", table := options.text("table")):
        options.refuse("table", "for a partition or an hour, load one table with `replace_where`")
    table = table if "{date" in table else re.sub(r"%[Ymdy](?:[-_]?%[Ymdy])*", r"{date:\g<0>}", table)
    if "{date" in table and draft.keys["flow"] == "load-files" and "{date" not in draft.keys["source"]["path"]:
        if "after_key" in draft.keys["source"]:
            why = "files are recorded for each table, so every day's would get them all. Date the path"
            options.refuse("table", why)
        options.change("table", "Each day's table gets every matching file, as it did without a diff file.")
    destination = _table(options, draft, block, f"{options.text('dataset')}.{table}", "append")
    partitions = options.section("time_partitioning", required=False)
    unit, column = partitions.text("type", "DAY").lower(), partitions.text("field", None)
    not_set = "Not set on a new table. An existing table keeps it."
    partitions.drop("expiration_ms" if column else "expiration_ms type", not_set)
    options.drop(_BIGQUERY_TUNING)
    options.drop("schema_file template_table", "An existing table keeps its schema. A new one takes the pipeline's.")
    options.drop("max_bad_records ignore_unknown_values", "A row that the table cannot hold fails the run.")
    options.forbid("payload_column payload_column_index")
    typed = {each.text("name"): each for each in options.each("column_options")}
    keep_defaults(options)
    for name, each in typed.items():
        each.drop("mode description", not_set)
        format, zone = spelling(each, options, "timestamp_format", "%Y-%m-%d %H:%M:%S.%6N")
        if "type" in each and (type := each.choice("type", _BIGQUERY_TYPES)) != draft.type_of(name):
            draft.add(name, cast(quoted(name), draft.type_of(name), type, format, zone, each), type)
    for name in [name for name, type in (draft.types or {}).items() if type == "json" and name not in typed]:
        draft.add(name, f"CAST({quoted(name)} AS VARCHAR)", "string")
    return destination | {
        "location": options.text("location", None),
        "partition_by": column,
        "partition_unit": unit if column and unit != "day" else None,
        "cluster_by": options.section("clustering", required=False).keep("fields", []),
        "new_columns": "add" if "ALLOW_FIELD_ADDITION" in options.keep("schema_update_options", []) else None,
    }


def database(options: Options, draft: Draft, kind: str) -> dict[str, Any]:
    block = draft.blocks.login(options, kind)
    if kind == "redshift":
        keys = [f"aws_{key}" if f"aws_{key}" in options else key for key in ("access_key_id", "secret_access_key")]
        aws = draft.blocks.aws(options, *keys)
        staging = draft.blocks.s3(options.text("s3_bucket"), aws, options.text("s3_key_prefix", None))
        role, account = options.text("copy_iam_role_name", None), options.text("copy_aws_account_id", None)
        arn = f"arn:aws:iam::{account}:role/{role}" if role and account else "default"
        options.change("copy_iam_role_name", "Redshift reads the bucket with the block's `iam_role`, not with keys.")
        options.drop("aws_auth_method iam_user_name delete_s3_temp_file max_s3_upload_threads_per_task")
        block = draft.blocks.add("redshift", "redshift-warehouse", connector=block, staging=staging, iam_role=arn)
    options.drop("temp_schema batch_size transaction_isolation")
    options.drop(
        "column_options create_table_constraint create_table_option",
        "An existing table keeps these. Create a new one yourself.",
    )
    if options.text("default_timezone", "UTC") != "UTC":
        options.refuse("default_timezone", "convert those columns with an `add` filter, and remove it")
    return _table(options, draft, block, f"{options.text('schema', 'public')}.{options.text('table')}")


def file(options: Options, draft: Draft, kind: str) -> dict[str, Any]:
    store, folder = store_of(options, draft, kind)
    formatter = options.section("formatter")
    if ending := formatter.choice("type", {"csv": "", "jsonl": "jsonl"}):
        formatter.drop("timezone date_format encoding newline", "Times are ISO 8601 in UTC, in UTF-8 lines.")
    else:
        ending = formatter.choice("delimiter", {",": "csv", "\t": "tsv"}, ",")
        if not formatter.flag("header_line", True) or formatter.text("charset", "utf-8").lower() != "utf-8":
            options.refuse("formatter", "a CSV is written in UTF-8, with a header")
        formatter.drop(
            "quote quote_policy escape newline newline_in_field null_string",
            "Text is always quoted, NULL is empty, and lines end in LF.",
        )
        formatter.drop("default_timezone default_timestamp_format column_options", "Times are ISO 8601, in UTC.")
    for encoder in options.each("encoders"):
        ending += encoder.choice("type", {"gzip": ".gz", "bzip2": ".bz2"})
        encoder.drop("level")
    options.drop("file_ext sequence_format")
    options.change("path_prefix", f"One file, whose name is this prefix and .{ending}.")
    if draft.keys.get("format", {}).pop("max_bad_rows", None):
        options.change("type", "A file has no place for bad rows, so one fails the run.")
    stem = re.sub(r"(^|/)$", r"\1rows", options.text("path_prefix").removeprefix(folder).rstrip("."))
    return {"store": store, "path": f"{stem}.{ending}", "read_by": None if "jsonl" in ending else "programs"}
