"""What models do on every database that runs them."""

import datetime as dt
import shutil

import pytest

from support.project import ROOT
from towpath.blocks.types import DuckDbDatabase
from towpath.cli import samples
from towpath.config.build_models import BuildModels
from towpath.connectors.duckdb.destination import DuckDb
from towpath.core.state import RunInfo
from towpath.dataform.compiling import Project
from towpath.errors import DataError

BOTH = pytest.mark.destinations("duckdb", "bigquery")
GUARDED = 'config { type: "%s", assertions: { nonNull: ["v"], uniqueKey: ["id"] } %s }\n'


@BOTH
def test_the_example_runs_on_the_example_load(project, warehouse):
    shutil.copytree(ROOT / "deployments", project.folder / "deployments")
    samples.write_customers(project.folder / "landing/data")
    for name in ("customers", "marts"):
        assert (result := project.towpath("run", name, "--blocks", "blocks.yaml")).status == 0, result.err
    assert warehouse.sql("SELECT SUM(members) FROM mart.stores") == [(1000,)]
    assert warehouse.sql("SELECT SUM(members) FROM mart.sign_ups") == [(1000,)]


@BOTH
def test_a_table_is_published_only_if_its_assertions_pass(project, warehouse):
    project.models(t=GUARDED % ("table", "") + "SELECT 1 AS id, CAST(NULL AS STRING) AS v")
    assert "(nonNull: v) finds 1 row" in project.fail()
    assert warehouse.columns() == []
    project.models(t=GUARDED % ("table", ', description: "Ours"') + "SELECT 1 AS id, 'a' AS v")
    project.run()
    project.models(t=GUARDED % ("table", "") + "SELECT 2 AS id, v FROM UNNEST(['b', 'c']) AS v")
    said = project.fail()
    assert "(uniqueKey: id) finds 1 row" in said and warehouse.rows() == [(1, "a")]
    assert warehouse.sql(said.partition("To see them:\n")[2]) == [(2, 2)]
    project.models(t=GUARDED % ("table", "") + "SELECT 'b' AS v, 2 AS id, TRUE AS more")
    assert project.run().counts == (1, 1, 0, 0)
    assert warehouse.rows() == [("b", 2, True)]


@BOTH
def test_an_incremental_rolls_back_with_its_pre_operation(project, warehouse):
    def model(rows):
        delete = "${when(incremental(), `DELETE FROM ${self()} WHERE id = mark`)}"
        pre = f"pre_operations {{ DECLARE mark INT64 DEFAULT 2; {delete} }}"
        more = ', uniqueKey: ["id"], onSchemaChange: "EXTEND"'
        project.models(t=f"{GUARDED % ('incremental', more)}{pre}\nSELECT * FROM UNNEST([{rows}])")

    model("STRUCT(1 AS id, 'a' AS v), (2, 'b'), (3, 'c')")
    project.run()
    model("STRUCT(1 AS id, CAST(NULL AS STRING) AS v, 7 AS n)")
    assert "nonNull: v" in project.fail()
    assert warehouse.rows() == [(1, "a"), (2, "b"), (3, "c")]
    model("STRUCT(1 AS id, 'new' AS v, 7 AS n), (4, 'd', 8)")
    assert project.run().counts == (2, 2, 0, 0)
    assert warehouse.rows() == [(1, "new", 7), (3, "c", None), (4, "d", 8)]
    if hasattr(warehouse, "proxy"):
        assert not any(f"FROM `{warehouse.table}`" in sql and "stage_" in sql for sql in warehouse.proxy.queries)
        assert warehouse.staging_tables() == []


def test_a_failure_skips_dependents_and_spares_the_rest(project, warehouse, slack):
    project.models(
        pipeline={"alert": "alerts"},
        a='config { type: "view" }\nSELECT -1 AS n, "PRIVATE" AS v',
        positive='config { type: "assertion" }\nSELECT * FROM ${ref("a")} WHERE n < 0',
        idle='config { type: "view", disabled: true }\nSELECT * FROM ${ref("a")}',
        b='config { type: "table", dependencies: ["idle"] }\nSELECT 1 AS n',
        t='config { type: "table" }\nSELECT 1 AS n',
    )
    project.fail()
    assert "definitions/positive.sqlx" in slack.texts[0] and f"failed: {warehouse.schema}.b." in slack.texts[0]
    assert "PRIVATE" not in slack.texts[0]
    assert warehouse.sql("SELECT table_name FROM information_schema.tables WHERE table_schema = '{s}'") == [("t",)]


@pytest.mark.parametrize(
    ("config", "flags", "rows"),
    [
        ("", [], [(1, "a"), (1, "b"), (2, "a")]),
        ('uniqueKey: ["id"]', [], [(1, "b"), (2, "a")]),
        (
            'uniqueKey: ["id"], bigquery: { partitionBy: "id", updatePartitionFilter: "id > 1" }',
            [],
            [(1, "a"), (1, "b"), (2, "a")],
        ),
        ('incrementalStrategy: "INSERT_OVERWRITE", bigquery: { partitionBy: "id" }', [], [(1, "b"), (2, "a")]),
        ("", ["--full-refresh"], [(1, "a"), (2, "a")]),
        ("protected: true", ["--full-refresh"], [(1, "a"), (1, "b"), (2, "a")]),
    ],
)
def test_incremental_strategies(project, warehouse, config, flags, rows):
    query = """${when(incremental(), "SELECT 'b' AS v, 1 AS id", "SELECT id, 'a' AS v FROM UNNEST([1, 2]) AS id")}"""
    project.models(t=f'config {{ type: "incremental", {config} }}\n{query}')
    project.run()
    project.run(*flags)
    assert sorted(warehouse.rows()) == rows


@pytest.mark.parametrize(
    ("policy", "query", "result"),
    [
        ("IGNORE", "2 AS id, 0.25 AS v, 3 AS w", ["id", "v"]),
        ("SYNCHRONIZE", "2 AS id, 3 AS w", ["id", "w"]),
        ("FAIL", "2 AS id, 0.25 AS v, 3 AS w", "gained w"),
        ("EXTEND", "2 AS id", "lost v"),
        ("IGNORE", "2.5 AS id, 0.25 AS v", "`id` is BIGINT"),
    ],
)
@pytest.mark.heavy
def test_a_change_of_columns(project, warehouse, policy, query, result):
    config = f'config {{ type: "incremental", onSchemaChange: "{policy}" }}\nSELECT '
    project.models(t=config + "1 AS id, 0.5 AS v")
    project.run()
    project.models(t=config + query)
    if isinstance(result, str):
        assert result in project.fail()
    else:
        project.run()
        assert warehouse.columns() == result and warehouse.rows()[1][1] in (0.25, 3)


@pytest.mark.parametrize(
    ("select", "built"),
    [
        ({"tags": "x"}, "ab"),
        ({"tags": "x+y"}, "b"),
        ({"actions": "b", "include_deps": True}, "ab"),
        ({"actions": "b", "include_dependents": True}, "bc"),
        ({"exclude": ["y"]}, "ac"),
    ],
)
def test_selection(project, select, built):
    tags = {"a": '"x"', "b": '"x", "y"], dependencies: ["a"', "c": '"z"], dependencies: ["b"'}
    project.models(
        pipeline={"select": select},
        **{n: f'config {{ type: "view", tags: [{t}] }}\nSELECT 1 AS n' for n, t in tags.items()},
    )
    assert (
        "".join(line[-1] for line in project.towpath("preview", "job", "--blocks", "blocks.yaml").out.splitlines())
        == built
    )


def test_operations_variables_and_descriptions(project, warehouse):
    project.models(
        pipeline={"vars": {"day": "{date:%m%d}"}},
        source="config { hasOutput: true }\nCREATE OR REPLACE TABLE ${self()} "
        "AS SELECT '${dataform.projectConfig.vars.day}' AS v\n"
        "---\nUPDATE ${self()} AS s SET s.v = s.v || '!' WHERE TRUE",
        t='config { type: "view", columns: { v: "It\'s a day" } }\nSELECT v FROM ${ref("source")}\n'
        'post_operations { GRANT `roles/bigquery.dataViewer` ON VIEW ${self()} TO "user:a@example.com" }',
    )
    project.run("--date", "2026-01-05")
    assert warehouse.rows() == [("0105!",)]
    assert warehouse.sql("SELECT comment FROM duckdb_columns() WHERE table_name = 't'") == [("It's a day",)]


@BOTH
def test_connect_builds_nothing(project, warehouse):
    project.models(t='config { type: "table" }\nSELECT 1 AS n')
    assert (project.towpath("check", "--connect", "--blocks", "blocks.yaml").err, warehouse.columns()) == ("", [])


def incremental(config, query):
    return f'config {{ type: "incremental", {config} }}\n{query}'


@BOTH
def test_a_key_is_never_null_or_repeated(project, warehouse):
    rows = "SELECT 1 AS a, %s AS b FROM UNNEST([%s]) AS b"
    for before in ([], [(1, 0), (1, 1)]):
        for query, words in [
            (rows % ("b", "1, NULL"), "`b`, of its uniqueKey, is NULL"),
            (rows % ("b", "1, 1"), "repeat"),
        ]:
            project.models(t=incremental('uniqueKey: ["a", "b"]', query))
            assert words in project.fail()
            assert (sorted(warehouse.rows()) if warehouse.columns() else []) == before
        project.models(t=incremental('uniqueKey: ["a", "b"]', rows % ("COALESCE(b, 0)", "1, NULL")))
        project.run()
    assert sorted(warehouse.rows()) == [(1, 0), (1, 1)]


@pytest.mark.parametrize(
    ("key", "words"), [('"a"', "several rows for 1 value"), ('"a", "b", "c"', "has a NULL in 2 rows")]
)
def test_an_edited_key_must_fit_the_rows_in_the_table(project, warehouse, key, words):
    project.models(t=incremental('uniqueKey: ["a", "b"]', "SELECT 1 AS a, b FROM UNNEST([1, 2]) AS b"))
    project.run()
    project.models(t=incremental(f'uniqueKey: [{key}], onSchemaChange: "EXTEND"', "SELECT 1 AS a, 2 AS b, 3 AS c"))
    assert words in project.fail()
    assert sorted(warehouse.rows()) == [(1, 1), (1, 2)]
    project.run("--full-refresh")
    project.run()
    assert warehouse.rows() == [(1, 2, 3)]


@BOTH
def test_a_partition_filter_may_name_its_column_often(project, warehouse):
    within = "day < DATE '2026-01-02' OR `day` + INTERVAL 1 DAY > '2026-01-02' AND DATAFORM_DEST.day < '2026-02-01'"
    config = f'uniqueKey: ["id"], bigquery: {{ partitionBy: "day", updatePartitionFilter: "{within}" }}'
    for ids, value in [("1, 2", "old"), ("1, 3", "new")]:
        query = f"SELECT id, DATE '2026-01-02' AS day, '{value}' AS v FROM UNNEST([{ids}]) AS id"
        project.models(t=incremental(config, query))
        project.run()
    assert warehouse.rows("id, v") == [(1, "new"), (2, "old"), (3, "new")]


@BOTH
def test_the_null_partition_is_overwritten_too(project, warehouse):
    config = 'incrementalStrategy: "INSERT_OVERWRITE", bigquery: { partitionBy: "day" }'
    for id, day in [(1, "NULL"), (2, "NULL"), (3, "'2026-01-02'")]:
        project.models(t=incremental(config, f"SELECT {id} AS id, CAST({day} AS DATE) AS day"))
        project.run()
    assert warehouse.rows("id") == [(2,), (3,)]


@pytest.mark.parametrize(
    ("first", "exact", "rounded"), [("0.5", "1 / 4", "1 / 3"), ("1 / 2", "123456789.12", "9007199254740993")]
)
def test_an_increment_is_not_rounded_into_its_column(project, warehouse, first, exact, rounded):
    for value in (first, exact):
        project.models(t=incremental("", f"SELECT {value} AS v"))
        project.run()
    project.models(t=incremental("", f"SELECT {rounded} AS v"))
    assert "would be rounded in 1 row" in project.fail()
    assert len(warehouse.rows()) == 2
    project.run("--full-refresh")
    assert warehouse.rows() == warehouse.sql(f"SELECT {rounded}")


def test_a_view_cannot_use_a_variable(project, warehouse):
    model = 'config { type: "%s" }\npre_operations { DECLARE mark INT64 DEFAULT 2 }\nSELECT mark + 1 AS n'
    project.models(t=model % "view")
    assert "the variable `mark`" in project.fail()
    project.models(t=model % "table")
    project.run()
    assert warehouse.rows() == [(3,)]


def test_a_retry_rebuilds_what_it_can_and_appends_nothing_twice(project, warehouse):
    """As Retry in the UI does, each attempt runs the flow afresh under one run's id."""

    def attempt(**definitions):
        project.models(**definitions)
        pipeline = BuildModels(name="job", flow="build-models", project="models", database="warehouse")
        compiled = Project(pipeline, today := dt.date.today())
        builder = DuckDb(DuckDbDatabase(path=str(warehouse.path))).builder(RunInfo("job", "one-run", today), None)
        for step in compiled.steps:
            builder.run(step)

    warehouse.create("n BIGINT")
    attempt(a='config { type: "table" }\nSELECT * FROM {s}.t', b=incremental("", "SELECT 1 AS n"))
    warehouse.sql("INSERT INTO {s}.t VALUES (7)")
    attempt()
    assert warehouse.sql("SELECT * FROM {s}.a, {s}.b") == [(7, 1)]
    with pytest.raises(DataError, match="edited since"):
        attempt(b=incremental("", "SELECT 2 AS n"))
    project.run("--full-refresh")
    assert warehouse.sql("SELECT * FROM {s}.b") == [(2,)]
