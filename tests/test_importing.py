import datetime as dt
import gzip
import hashlib
import hmac
import json

import pytest
import yaml

from support.aws import Uploads

COLUMNS = "columns: [{name: id, type: long}, {name: v, type: string}, {name: seen, type: timestamp, format: %Y/%m/%d}]"
FROM_FILES = f"in: {{type: file, path_prefix: landing/a, parser: {{type: csv, {COLUMNS}, %s}}}}\n".replace(
    "%Y/%m/%d", "%%Y/%%m/%%d"
)
TO_TABLE = (
    "out: {type: postgresql, host: h, user: u, password: PRIVATE, database: d, schema: {s}, table: t, mode: %s}\n"
)
DAY = dt.datetime(2026, 1, 5, tzinfo=dt.UTC)


def imported(project, text, *flags, name="job.yml", tool="embulk", **blocks):
    """With the test's warehouse in place of the destination, and other blocks by their types."""
    project.write(f"old/{name}", text.replace("{s}", project.warehouse.schema))
    result = project.towpath("import", tool, f"old/{name}", "--out", ".", *flags)
    assert result.status == 0, result.err
    written = [path.read_text() for path in project.folder.glob("*/*.yaml")] + [
        (project.folder / "import-report.md").read_text()
    ]
    assert "PRIVATE" not in str([result, written])
    pipeline, entries = (
        yaml.safe_load((project.folder / each).read_text()) for each in ("deployments/job.yaml", "blocks/imported.yaml")
    )
    project.add_blocks(**{name: blocks.get(entry["type"].replace("-", "_"), entry) for name, entry in entries.items()})
    project.add_blocks(
        **project.warehouse.blocks,
        **{pipeline.get("routes", [pipeline])[0]["destination"]["database"]: project.warehouse.block},
    )
    return pipeline


@pytest.mark.parametrize(
    ("options", "texts"),
    [
        ("charset: UTF-8", [None, "", "NULL", 'a"b"c']),
        ("null_string: 'NULL'", ["", "", None, 'a"b"c']),
        ("null_string: ''", [None, None, "NULL", 'a"b"c']),
    ],
)
def test_embulks_nulls_escapes_and_bad_rows(project, warehouse, options, texts):
    imported(project, FROM_FILES % options + TO_TABLE % "replace")
    project.write("landing/a.csv", '1,,2026/01/05\n2,"",\n3,"NULL",\n4,"a\\"b""c",\nx,bad,\n')
    assert project.run().counts == (5, 4, 1, 0)
    assert [v for _, v in warehouse.rows("id, v")] == texts and warehouse.rows()[0][2] == DAY


@pytest.mark.parametrize(
    ("filter", "expected"),
    [
        ("type: column, columns: [{name: w, src: v, default: z}, {name: id}]", {"w": ["ab", "z"], "id": [1, 2]}),
        ("type: column, add_columns: [{name: n, type: long, default: 7}]", {"n": [7, 7]}),
        ("type: rename, columns: {v: w}, rules: [{rule: lower_to_upper}]", {"W": ["ab", None]}),
        ("type: remove_columns, keep: [v, id]", {"id": [1, 2], "v": ["ab", None]}),
        (
            "type: typecast, columns: [{name: seen, type: string, format: '%F %H', timezone: '+09:00'}]",
            {"seen": ["2026-01-05 09", None]},
        ),
        ("type: typecast, columns: [{name: seen, type: long}]", {"seen": [1767571200, None]}),
        ("type: row, where: v != 'ab'", {"id": [2]}),
        ("type: row, where: NOT v START_WITH 'a'", {"id": [2]}),
        ("type: row, where: seen = TIMESTAMP '2026-01-05 09:00:00 +0900' AND v REGEXP 'b$'", {"id": [1]}),
        (
            "type: add_time, to_column: {name: t, type: long, unix_timestamp_unit: milli}, from_column: {name: seen}",
            {"t": [1767571200000, None]},
        ),
        (
            "type: add_time, to_column: {name: t, type: timestamp}, from_value: {value: '2026-01-05 09:00:00 +0900'}",
            {"t": [DAY, DAY]},
        ),
        (
            "type: hash, columns: [{name: v, algorithm: MD5, new_name: h}]",
            {"h": [hashlib.md5(b"ab").hexdigest(), None]},
        ),
        (
            "type: hash, columns: [{name: v, algorithm: HmacSHA256, secret_key: PRIVATE}]",
            {"v": [hmac.new(b"PRIVATE", b"ab", "sha256").hexdigest(), None]},
        ),
    ],
)
def test_filters_give_embulks_values(project, warehouse, monkeypatch, filter, expected):
    monkeypatch.setenv("HASH_KEY_VALUE", "PRIVATE")
    imported(project, FROM_FILES % "" + f"filters: [{{{filter}}}]\n" + TO_TABLE % "insert")
    project.write("landing/a.csv", "1,ab,2026/01/05\n2,,\n")
    project.run()
    assert {name: [row[0] for row in warehouse.sql(f"SELECT {name} FROM {{s}}.t")] for name in expected} == expected
    assert [name for name in warehouse.columns() if name in expected] == list(expected)


def test_liquid_keeps_variables_and_a_diff_file_is_gone_on_from(project, warehouse, monkeypatch):
    project.write(
        "old/shared/_out.yml.liquid",
        (TO_TABLE % "insert")
        .replace("{s}", "{{ env.SCHEMA }}")
        .replace("PRIVATE", "{{ env.PW | default: 'PRIVATE' }}"),
    )
    project.write("diff.yml", "in: {last_path: landing/a2.csv}\nout: {}\n")
    pipeline = imported(
        project, FROM_FILES % "" + "{% include 'shared/out' %}", "--state", "diff.yml", name="job.yml.liquid"
    )
    assert (
        pipeline["destination"]["table"] == "${SCHEMA}.t"
        and "${PW}" in (project.folder / "blocks/imported.yaml").read_text()
    )
    monkeypatch.setenv("SCHEMA", warehouse.schema)
    for number in (1, 2, 3):
        project.write(f"landing/a{number}.csv", f"{number},,\n")
    project.run()
    assert warehouse.rows("id") == [(3,)]


@pytest.mark.parametrize("origin", ["postgres", "mariadb"], indirect=True)
def test_an_incremental_query_neither_repeats_nor_skips(project, origin, warehouse):
    origin.sql("CREATE TABLE {s}.t AS SELECT 1 AS id UNION SELECT 2 UNION SELECT 3")
    warehouse.create("id BIGINT")
    warehouse.sql("INSERT INTO {s}.t VALUES (2)")  # and the first row was since removed on purpose
    project.write("diff.yml", "in: {last_record: [2]}\n")
    kind = origin.block["connection_info"]["driver"].split("+")[0]
    source = f"in: {{type: {kind}, host: h, user: u, database: app, schema: {origin.schema}, table: t, "
    source += "incremental: true, incremental_columns: [id]}\n"
    imported(project, source + TO_TABLE % "insert", "--state", "diff.yml", sqlalchemy_connector=origin.block)
    project.run()
    assert warehouse.rows() == [(2,), (3,)]


def test_a_refused_file_stops_no_other_and_every_option_is_reported(project):
    good = FROM_FILES % "skip_header_line: 1" + TO_TABLE % "replace"
    for name, text in {
        "a": good,
        "b": good.replace("skip_header_line: 1", "allow_extra_columns: true"),
        "c": "password: [PRIVATE",
    }.items():
        project.write(f"old/{name}.yml", text.replace("{s}", "raw"))
    result = project.towpath("import", "embulk", "old", "--out", "new")
    assert (
        result.status == 2
        and "allow_extra_columns" in result.err
        and "c.yml" in result.err
        and "PRIVATE" not in result.err
    )
    assert [path.name for path in project.folder.glob("new/deployments/*")] == ["a.yaml"]
    report = (project.folder / "new/import-report.md").read_text()
    assert all(
        words in report
        for words in ("`out.host` | kept", "`out.password` | changed", "misspelling of `skip_header_lines`")
    )
    project.write("new/deployments/a.yaml", (project.folder / "new/deployments/a.yaml").read_text() + "tags: [mine]\n")
    assert "is taken" in project.towpath("import", "embulk", "old/a.yml", "--out", "new").err


def test_an_argo_workflow_brings_its_schedule_and_alert(project):
    config = FROM_FILES % "" + "out: {type: bigquery, json_keyfile: {content: PRIVATE}, dataset: d, table: t_%Y%m%d}"
    steps = [{"arguments": {"artifacts": [{"raw": {"data": config}}]}}, {"templateRef": {"name": "slack"}}]
    spec = {"schedule": "0 1 * * *", "timezone": "Asia/Tokyo", "workflowSpec": {"onExit": "tell", "templates": steps}}
    pipeline = imported(
        project, json.dumps({"apiVersion": "argoproj.io/v1alpha1", "kind": "CronWorkflow", "spec": spec})
    )
    assert [pipeline[key] for key in ("schedule", "paused", "alert")] == ["0 1 * * *", True, "alerts"]
    assert (pipeline["destination"]["table"], pipeline["columns"][2]["timezone"]) == ("d.t_{date:%Y%m%d}", "UTC")


def test_fluentds_tags_become_routes(project, warehouse, aws):
    config = r"""
    <source>
      @type s3
      s3_bucket b
      aws_sec_key PRIVATE
      <sqs>
        queue_name q
      </sqs>
    </source>
    <match s3>
      @type rewrite_tag_filter
      <rule>
        key s3_key
        pattern /^in\/test\//
        tag ignored
      </rule>
      <rule>
        key s3_key
        pattern /^(?:in)\/(\w+)\/(\w+)\/.+\.gz$/
        tag bq.$1.$2
      </rule>
    </match>
    <filter bq.*.t>
      @type parser
      key_name message
      <parse>
        @type csv
        keys id,v
        types id:integer
      </parse>
    </filter>
    <match bq.*>
      @type bigquery_insert
      dataset ${tag[1]}
      table ${tag[2]}
    </match>"""
    blocks = (uploads := Uploads(aws)).blocks
    imported(
        project,
        config,
        name="job.conf",
        tool="fluentd",
        aws_credentials=blocks["aws"],
        s3_bucket=blocks["uploads"],
        sqs_queue=blocks["upload-events"],
    )
    uploads.put(f"in/{warehouse.schema}/t/1.gz", gzip.compress(b"1, a\n"))
    project.run()
    assert warehouse.rows() == [(1, "a")]
    assert "matches no route" in project.towpath("preview", "job", "--key", "in/test/t/1.gz").err


def test_an_import_that_could_change_values_or_lose_rows_stops(project):
    imported(
        project,
        FROM_FILES % "" + "filters: [{type: typecast, columns: [{name: v, type: long}]}]\n" + TO_TABLE % "insert",
    )
    project.write("landing/a.csv", "1,12.7,\n")
    assert "a.csv, line 1" in project.fail()
    source = (
        "in: {type: mysql, host: h, user: u, database: d, table: t, incremental: true, incremental_columns: [a_id]}\n"
    )
    dated = "out: {type: bigquery, dataset: d, table: t_%Y%m%d}"
    for text, words in {
        source + TO_TABLE % "insert": "unique key",
        (FROM_FILES % "").replace("file,", "file, last_path: a,") + dated: "Date the path",
    }.items():
        project.write("old/other.yml", text.replace("{s}", "raw"))
        assert words in project.towpath("import", "embulk", "old/other.yml", "--out", ".").err


def test_a_json_key_that_embulk_would_load_as_null_is_optional(project, warehouse):
    project.write("landing/a.jsonl", '{"id": 1, "other": 2}\n')
    parser = "{type: json, columns: [{name: id, type: long}, {name: v, type: string}]}"
    imported(project, f"in: {{type: file, path_prefix: landing/a, parser: {parser}}}\n" + TO_TABLE % "replace")
    project.run()
    assert warehouse.rows() == [(1, None)]
