"""Text enters a column of another type only if it is the same value there."""

import sqlite3

import pytest


@pytest.mark.destinations("duckdb", "postgres")
@pytest.mark.parametrize(
    ("type", "fits", "misfits"),
    [
        ("bigint", ["10115", "-5"], ["01067", "1.0", " 1", "+1", ""]),
        ("boolean", ["true"], ["no", "1"]),
        ("numeric(9,2)", ["1.50"], ["1.5", "01.50"]),
        ("float8", ["0.1", "2", "2.0"], ["1.10", "1e3"]),
        ("date", ["2026-01-05"], ["20260105"]),
        ("timestamp", ["2026-01-05 10:00:00", "2026-01-05T10:00:00.50"], ["2026-01-05"]),
        ("timestamptz", ["2026-01-05 10:00:00+00", "2026-01-05T10:00:00Z"], ["2026-01-05 10:00:00"]),
    ],
)
def test_a_databases_text_must_read_back_the_same(project, origin, warehouse, type, fits, misfits):
    warehouse.create(f"v {type}")
    project.copy(origin, f"SELECT unnest(ARRAY{fits}) AS v")
    assert project.run().counts[1] == len(fits)
    for text in misfits:
        project.copy(origin, f"SELECT unnest(ARRAY{[fits[0], text]}::varchar[]) AS v")
        assert "row 2, column `v`" in project.fail()
    project.copy(origin, f"SELECT '{misfits[0]}' AS v", filters=[{"add": {"v": f"TRY_CAST(v AS {type})"}}])
    assert project.run().counts[1] == 1


@pytest.mark.destinations("postgres")
def test_a_code_is_no_number_of_any_size_or_from_any_source(project, origin, warehouse):
    warehouse.create("id int, v numeric")
    project.copy(origin, "SELECT '01067'::char(5) AS v")
    assert "column `v`" in project.fail()
    project.pipeline()
    project.land(a="1,0.5\n2,01067")
    assert "a.csv, line 3, column `v`" in project.fail()


def test_text_after_the_rows_that_gave_the_types_is_not_parsed(project, warehouse):
    with sqlite3.connect("app.db") as connection:
        connection.execute("CREATE TABLE t (v)")
        connection.executemany("INSERT INTO t VALUES (?)", [*([n] for n in range(10_001)), ["1,500"]])
    project.add_blocks(app={"type": "sqlalchemy-connector", "connection_info": "sqlite:///app.db"})
    project.pipeline(flow="copy-query", source={"database": "app", "table": "t"}, columns=None)
    assert "t, row 10002, column `v`" in project.fail()
    source = {"database": "app", "query": "SELECT CAST(v AS TEXT) AS v FROM t"}
    project.pipeline(flow="copy-query", source=source, columns=None)
    project.run()
    assert ("1,500",) in warehouse.rows()


def test_a_number_of_no_stated_size_is_offered_a_remedy_that_works(project, origin, warehouse):
    project.copy(origin, "SELECT 1::numeric / 3 AS v")
    assert "a cast in `source.query`" in (said := project.fail()) and "filter" not in said
    project.copy(origin, "SELECT (1::numeric / 3)::numeric(9,4) AS v")
    assert project.run().counts[1] == 1


@pytest.mark.destinations
@pytest.mark.parametrize("origin", ["duckdb"], indirect=True)
def test_narrow_numbers_fit_every_destination(project, origin, warehouse):
    project.copy(origin, "SELECT 1::TINYINT AS a, 2::SMALLINT AS b, 3::INTEGER AS c, 4::UTINYINT AS d, 0.5::FLOAT AS e")
    project.run()
    assert warehouse.rows() == [(1, 2, 3, 4, 0.5)]


UUID = "0a000000-0000-0000-0000-000000000001"


@pytest.mark.destinations("postgres")
@pytest.mark.parametrize(
    ("type", "fits", "misfit"),
    [
        ("money", ["10.50"], "01067"),
        ("interval", ["1 day 02:00:00"], "01067"),
        ("oid", ["1067"], "01067"),
        ("int[]", ["{1067,NULL}"], "{01067}"),
        ("inet", ["10.1.1.1", "10.1.1.1/32", "10.0.0.0/8"], "010.001.001.001"),
        ("uuid", [UUID], UUID.replace("-", "")),
        ("char(5)", ["a", "abcde"], "a "),
    ],
)
def test_text_must_read_back_from_postgresqls_own_types(project, origin, warehouse, type, fits, misfit):
    warehouse.create(f"v {type}")
    project.copy(origin, f"SELECT unnest(ARRAY{fits} || NULL::text) AS v")
    assert project.run().counts[1] == len(fits) + 1
    project.copy(origin, f"SELECT unnest(ARRAY{[fits[0], misfit]}) AS v")
    assert f"row 2, column `v`: the value does not fit {warehouse.table}" in project.fail()
    assert warehouse.rows("count(*)") == [(len(fits) + 1,)]
    project.copy(origin, f"SELECT '{misfit}'::{type} AS v")
    assert project.run().counts[1] == 1


@pytest.mark.destinations("postgres")
@pytest.mark.parametrize("origin", ["postgres", "duckdb"], indirect=True)
def test_ordinary_text_enters_an_enum_and_json(project, origin, warehouse):
    warehouse.create("j json, b jsonb, i interval")
    warehouse.sql("CREATE TYPE {s}.mood AS ENUM ('ok'); ALTER TABLE {s}.t ADD e {s}.mood")
    query = """SELECT '{"a":1}'::text AS j, '{"a":1}'::text AS b, INTERVAL '1 month' AS i, '%s'::text AS e"""
    project.copy(origin, query % "ok")
    project.run()
    project.copy(origin, query % "no")
    assert "column `e`" in project.fail()
    assert warehouse.rows("e::text, j, b, i::text") == [("ok", {"a": 1}, {"a": 1}, "1 mon")]


@pytest.mark.parametrize(
    ("type", "fits", "misfit"),
    [("INTEGER[]", "[1, 2]", "[01067]"), ("UUID", UUID, UUID.replace("-", "")), ("ENUM('a')", "a", "b")],
)
def test_text_must_read_back_from_duckdbs_own_types(project, origin, warehouse, type, fits, misfit):
    warehouse.create(f"v {type}")
    project.copy(origin, f"SELECT '{fits}'::text AS v")
    project.run()
    project.copy(origin, f"SELECT '{misfit}'::text AS v")
    assert "row 1, column `v`" in project.fail()
    assert warehouse.rows("v::text") == [(fits,)]
