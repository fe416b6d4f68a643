"""PostgreSQL's own rules as a destination, and Redshift's."""

import json
import signal

import pytest

from support.servers import wait_until

pytestmark = pytest.mark.destinations("postgres")
ODD = {
    "timestamp": "infinity",
    "date": "0044-03-15 BC",
    "numeric": "NaN",
    "numeric(60,30)": "1." + "1" * 30,
    "real": "-0",
    "interval": "1 mon -2 days +00:00:00.000001",
    "int4range": "[1,5)",
    "inet": "10.0.0.0/8",
    "json": '{"a": 1,  "a": 2}',
    "text[]": '[0:1]={NULL,"\\\\\t"}',
    "bit(3)": "101",
    "character(3)": "a",
    "money": "$1.50",
    "timetz": "01:02:03+09",
    "point": "(0.1,2)",
    "xml": "<a/>",
    "{s}.mood": "glad",
}


@pytest.mark.parametrize("filters", [[], [{"where": "id = 1"}]])
def test_every_type_survives(project, origin, warehouse, filters):
    origin.sql("CREATE TYPE {s}.mood AS ENUM ('glad')")
    columns = ", ".join(f"'{text}'::{type} AS c{at}" for at, (type, text) in enumerate(ODD.items()))
    origin.sql(f"CREATE TABLE {{s}}.t AS SELECT 1 AS id, {columns}")
    project.copy(origin, {"table": "{s}.T"}, filters=filters)
    project.run()
    project.run()
    shown = "t::text, " + ", ".join(f"pg_typeof(c{at})::text" for at in range(len(ODD)))
    assert warehouse.rows(shown) == origin.rows(shown)


@pytest.mark.parametrize(
    ("value", "type", "arrives"),
    [
        ("1::bigint", "float8", "1"),
        ("1::int", "bigint", "1"),
        ("1.50::numeric(9,2)", "numeric(9,1)", "1.5"),
        ("'a'::text", "varchar(1)", "a"),
        ("9007199254740993", "float8", None),
        ("1.55::numeric(9,2)", "numeric(9,1)", None),
        ("1.5::float8", "int", None),
        ("0.123456789::float8", "real", None),
        ("'a  '::text", "varchar(1)", None),
        ("'2026-01-05 00:00:00.5'::timestamp", "timestamp(0)", None),
        ("'2026-01-05 01:00'::timestamp", "date", None),
        ("'{1.55}'::numeric[]", "numeric(9,1)[]", None),
        ("'x'::text", "uuid", None),
    ],
)
def test_a_value_fits_another_type_exactly_or_is_named(project, origin, warehouse, value, type, arrives):
    warehouse.create(f"v {type}")
    project.copy(origin, f"SELECT {value} AS v")
    if arrives:
        project.run()
    else:
        assert "row 1, column `v`" in project.fail()
    assert warehouse.rows("v::text") == [(arrives,)] * bool(arrives)


def test_grants_indexes_and_sequences_survive_and_nothing_cascades(project, warehouse):
    warehouse.create("id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, v text")
    warehouse.sql(
        "CREATE TABLE {s}.child (parent int REFERENCES {s}.t ON DELETE CASCADE); GRANT SELECT ON {s}.t TO PUBLIC"
    )
    project.pipeline()
    project.land(a="1,a\n7,b")
    project.run()
    warehouse.sql("INSERT INTO {s}.child VALUES (1)")
    project.land(a="1,new")
    project.run()
    project.land(a="3,c")
    assert f"{warehouse.schema}.child" in project.fail()
    assert warehouse.sql("SELECT v, has_table_privilege('public', '{s}.t', 'SELECT') FROM {s}.t, {s}.child") == [
        ("new", True)
    ]
    assert warehouse.sql("INSERT INTO {s}.t (v) VALUES ('next') RETURNING id") == [(8,)]


def test_a_refused_row_is_placed_and_its_value_kept_from_slack(project, warehouse, slack):
    warehouse.create("id bigint, v text UNIQUE")
    project.pipeline(alert="alerts")
    project.land(a="1,PRIVATE\n\n2,PRIVATE")
    assert "a.csv, line 4" in project.fail()
    assert "unique violation" in slack.texts[0] and "PRIVATE" not in slack.texts[0]


def test_a_snapshot_from_before_a_replace_sees_the_old_rows(project, warehouse):
    project.pipeline()
    project.land(a="1,a")
    project.run()
    with warehouse.connect() as reader:
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        project.land(a="2,b")
        project.run()
        assert reader.execute(f"SELECT * FROM {warehouse.table}").fetchall() == [(1, "a")]


@pytest.mark.parametrize("cut", ["COPY (%", 'COPY "%', "process"])
@pytest.mark.heavy
def test_a_copy_that_is_cut_off_changes_nothing_and_ends_exact(project, origin, warehouse, cut):
    warehouse.create("id int")
    warehouse.sql("INSERT INTO {s}.t VALUES (0)")
    waits = "g <> 90000 OR pg_advisory_xact_lock_shared(7) IS NOT NULL"
    project.copy(origin, f"SELECT g AS id FROM generate_series(1, 100000) g WHERE {waits}", "append")
    copying = f"FROM pg_stat_activity WHERE state = 'active' AND query LIKE '{cut.replace('process', 'COPY (%')}'"
    with origin.connect() as brake, project.start() as run:
        brake.execute("SELECT pg_advisory_lock(7)")
        wait_until(lambda: origin.sql("SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"))
        assert warehouse.rows() == [(0,)]
        if cut == "process":
            run.send_signal(signal.SIGKILL)
        else:
            assert origin.sql(f"SELECT pg_terminate_backend(pid) {copying}")
        brake.execute("SELECT pg_advisory_unlock(7)")
        said = run.stderr.read()
    assert run.returncode == (-9 if cut == "process" else 0), said
    assert warehouse.rows("count(*)") == [(1 if cut == "process" else 100_001,)]


def test_overlapping_first_runs_load_once(project, warehouse):
    project.pipeline("append")
    project.land(a="1,a")
    runs = [project.start() for _ in range(3)]
    assert sorted(json.loads(run.communicate()[0])["state"] for run in runs) == ["loaded", "nothing-new", "nothing-new"]
    assert warehouse.rows() == [(1, "a")]


@pytest.mark.destinations("redshift")
def test_redshift_counts_bytes(project, warehouse):
    warehouse.create("id bigint, v varchar(3)")
    project.pipeline()
    project.land(a="1,例\n2,例a")
    assert "a.csv, line 3, column `v`" in project.fail()


@pytest.mark.parametrize("filters", [[], [{"where": "id > 0"}]])
def test_a_query_that_reads_its_own_destination_can_add_a_column(project, origin, warehouse, filters):
    warehouse.create("id int")
    project.copy(
        origin,
        f"SELECT count(*) + 1 AS id, 'a' AS v FROM {warehouse.table}",
        "append",
        {"new_columns": "add"},
        filters=filters,
    )
    project.run()
    assert warehouse.rows() == [(1, "a")]


@pytest.mark.heavy
def test_a_piped_copy_works_without_asserts(project, origin, warehouse, monkeypatch):
    monkeypatch.setenv("PYTHONOPTIMIZE", "1")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    project.copy(origin, "SELECT 1 AS id")
    with project.start() as run:
        assert run.wait() == 0, run.stderr.read()
    assert warehouse.rows() == [(1,)]
