"""What copy-query does with any source."""

import datetime as dt
import sqlite3
from decimal import Decimal

import pytest

from support.servers import free_port

SOURCES = pytest.mark.parametrize("origin", ["postgres", "mariadb", "duckdb", "redshift"], indirect=True)
MERGE = ("merge", {"key": "id"})


@SOURCES
def test_the_date_is_bound_and_texts_are_left_alone(project, origin, warehouse):
    project.copy(origin, "SELECT :date AS day, ':date;%' AS note -- :date's\n;", "append")
    assert project.run("--date", "2026-01-05").state == "loaded"
    assert project.run("--date", "2026-01-05").state == "nothing-new"
    project.run("--date", "2026-01-06")
    assert warehouse.rows() == [(dt.date(2026, 1, day), ":date;%") for day in (5, 6)]
    assert project.run().state == project.run().state == "loaded"


@SOURCES
def test_a_source_is_never_written_to(project, origin):
    origin.sql("CREATE TABLE {s}.t AS SELECT 1 AS id")
    for query in ("DELETE FROM {s}.t", "SELECT 1; DELETE FROM {s}.t", "SELECT 1) TO STDOUT --"):
        project.copy(origin, query)
        assert "must be one SELECT" in project.fail(status=2)
    project.copy(origin, "WITH gone AS (DELETE FROM {s}.t RETURNING id) SELECT * FROM gone")
    project.fail()
    assert origin.rows() == [(1,)]


@SOURCES
def test_a_cursor_rereads_a_little_and_nulls_and_ignores_the_future(project, origin, warehouse):
    origin.sql(f"CREATE TABLE {{s}}.t (id int, seen {'datetime' if 'mysql' in str(origin.block) else 'timestamp'})")
    origin.sql("INSERT INTO {s}.t VALUES (1, '2025-01-01'), (2, '2026-01-05 10:00:00'), (3, NULL), (4, '2999-01-01')")
    project.copy(origin, {"table": "{s}.t", "cursor": "SEEN"}, *MERGE)
    assert project.run().counts[0] == 4
    origin.sql("INSERT INTO {s}.t VALUES (5, '2026-01-05 09:00:00'), (6, '2026-02-01')")
    assert project.run().counts[0] == 5
    assert project.run().counts[0] == 3
    assert len(warehouse.rows()) == 6
    assert project.run("--full-refresh").counts[0] == 6


@pytest.mark.parametrize("origin", ["postgres", "mariadb", "duckdb", "bigquery"], indirect=True)
def test_a_cursor_of_instants_holds_in_any_zone(project, origin):
    type, offset = {"Postgres": ("timestamptz", "+00"), "DuckDb": ("timestamptz", "+00")}.get(
        origin.__class__.__name__, ("TIMESTAMP", "")
    )
    origin.sql(f"CREATE TABLE {{s}}.t (id INTEGER, seen {type})")
    rows = ", ".join(f"({hour}, '2026-01-05 0{hour}:00:00{offset}')" for hour in range(1, 6))
    origin.sql(f"INSERT INTO {{s}}.t VALUES {rows}")
    project.copy(origin, {"table": "{s}.t", "cursor": "seen", "look_back": "2h"}, *MERGE, timezone="Asia/Tokyo")
    assert [project.run().counts[0] for _ in range(2)] == [5, 3]


def test_a_cursor_starts_over_when_it_could_hide_rows(project, origin, warehouse):
    origin.sql("CREATE TABLE {s}.t AS SELECT g AS id, g::text AS v FROM generate_series(1, 9) g")
    source = {"table": "{s}.t", "cursor": "id", "look_back": 1}
    project.copy(origin, source, *MERGE, filters=[{"where": "id > 5"}])
    assert [project.run().counts[0] for _ in range(2)] == [9, 2]
    project.copy(origin, source, *MERGE)
    assert project.run().counts[0] == 9
    warehouse.sql("DELETE FROM {s}.t")
    assert project.run().counts[0] == 9
    origin.sql("ALTER TABLE {s}.t ADD w int DEFAULT 7")
    project.copy(origin, source, "merge", {"key": "id", "new_columns": "add"})
    assert project.run().counts[0] == 9
    project.copy(origin, source | {"cursor": "v"}, *MERGE)
    assert "must be a date, a time or a number" in project.fail()


@SOURCES
def test_one_failing_table_holds_back_no_other(project, origin, warehouse, slack):
    for name in "at":
        origin.sql(f"CREATE TABLE {{s}}.{name} AS SELECT '{name}' AS v")
    tables = {"tables": ["{s}.a", "{s}.missing", "{s}.t"]}
    project.copy(origin, tables, into={"table": f"{warehouse.schema}.{{table}}"}, alert="alerts")
    assert f"{origin.schema}.missing" in project.fail()
    assert warehouse.sql("SELECT * FROM {s}.a, {s}.t") == [("a", "t")]
    assert f"did publish to {warehouse.schema}.a, {warehouse.table}" in slack.texts[0]


def test_tables_come_from_one_snapshot(project, origin, warehouse):
    origin.sql("CREATE TABLE {s}.a AS SELECT 1 AS n; CREATE TABLE {s}.t AS SELECT 1 AS n")
    login = {"host": "127.0.0.1", "port": origin.port, "user": "postgres"}
    project.write(
        "meddle.py",
        "import psycopg, towpath\nfrom support.servers import PASSWORD\n@towpath.python_filter\ndef step(frame):\n"
        f"    with psycopg.connect(password=PASSWORD, **{login}) as connection:\n"
        f"        connection.execute('UPDATE {origin.table} SET n = 2')\n    return frame\n",
    )
    into = {"table": f"{warehouse.schema}.{{table}}"}
    project.copy(origin, {"tables": ["{s}.a", "{s}.t"]}, into=into, filters=[{"python": "meddle:step"}])
    project.run()
    assert (origin.rows(), warehouse.rows()) == ([(2,)], [(1,)])


@pytest.mark.parametrize("origin", ["postgres", "mariadb"], indirect=True)
def test_a_login_that_fails_is_named_without_its_password(project, origin, monkeypatch):
    monkeypatch.setattr("towpath.util.retries.BACK_OFF_SECONDS", ())
    login = origin.block["connection_info"]
    for change, words in [({"port": free_port()}, "127.0.0.1"), ({"password": "PRIVATE"}, "login and TLS")]:
        origin.block["connection_info"] = login | change
        project.copy(origin, "SELECT 1 AS n")
        assert words in (said := project.fail()) and "PRIVATE" not in said


@pytest.mark.parametrize(
    ("origin", "option"),
    [("postgres", {"sslmode": "require"}), ("mariadb", {"ssl_verify_cert": "true"})],
    indirect=["origin"],
)
def test_a_demand_for_tls_is_not_dropped(project, origin, option):
    origin.block["connect_args"] = option
    project.copy(origin, "SELECT 1 AS n")
    assert "login and TLS" in project.fail()


@pytest.mark.parametrize(
    ("origin", "value"),
    [
        ("postgres", "'infinity'::date"),
        ("postgres", "'0044-03-15 BC'::timestamptz"),
        ("postgres", "'12345-01-01'::timestamp"),
        ("postgres", "'NaN'::numeric(5,2)"),
        ("postgres", "1::numeric / 3"),
        ("postgres", "'24:00'::time"),
        ("duckdb", "'infinity'::timestamp"),
        ("duckdb", "'24:00:00'::time"),
        ("duckdb", "['nan'::double]"),
        ("mariadb", "CAST('0000-01-01' AS date)"),
        ("mariadb", "CAST('100:00:00' AS time)"),
    ],
    indirect=["origin"],
)
def test_a_value_that_the_destination_cannot_hold_is_named(project, origin, warehouse, value):
    project.copy(origin, f"SELECT 1 AS id, {value} AS odd")
    assert "row 1, column `odd`" in project.fail()
    assert warehouse.columns() == []
    project.copy(origin, f"SELECT 1 AS id, {value} AS odd", filters=[{"drop": "odd"}])
    project.run()


def test_postgres_types_of_its_own_elsewhere(project, origin, warehouse):
    values = {
        "ARRAY[1, NULL]": "[1,null]",
        "'1.50'::money": Decimal("1.5"),
        "'1 day'::interval": "1 day",
        "0.1::real": pytest.approx(0.1),
        "'0001-01-01 00:00+00'::timestamptz": dt.datetime(1, 1, 1, tzinfo=dt.UTC),
    }
    query = f"SELECT {', '.join(f'{sql} AS c{at}' for at, sql in enumerate(values))}, 10::numeric AS n"
    project.copy(origin, query, timezone="Asia/Tokyo", filters=[{"where": "n > '9'"}, {"drop": "n"}])
    project.run()
    assert warehouse.rows() == [tuple(values.values())]


def test_a_lone_null_is_a_row(project, origin, warehouse):
    project.copy(origin, "SELECT * FROM (VALUES (NULL), (''), (NULL)) AS t(v)")
    assert project.run().counts == (3, 3, 0, 0)
    assert warehouse.rows() == [("",), (None,), (None,)]


@pytest.mark.parametrize("origin", ["mariadb"], indirect=True)
def test_mysql_types_and_order(project, origin, warehouse):
    origin.sql(
        "CREATE TABLE {s}.t (id int, f float, u bigint unsigned, b bit(9), e enum('x'), y year, z int(3) zerofill)"
    )
    origin.sql(
        "INSERT INTO {s}.t VALUES (1, 0, 0, 0, 'x', 2000, 0), (2, 16777216, 18446744073709551615, 257, 'x', 2026, 7)"
    )
    project.copy(origin, "SELECT * FROM {s}.t ORDER BY id DESC")
    project.run()
    assert warehouse.sql("FROM {s}.t")[0] == (2, 16777216, 2**64 - 1, 257, "x", 2026, 7)


def test_any_sqlalchemy_url_works(project, warehouse):
    with sqlite3.connect("app.db") as connection:
        connection.executescript("CREATE TABLE t (id, v); INSERT INTO t VALUES (1, 'a'), (2, 7), (5000, NULL)")
    project.add_blocks(app={"type": "sqlalchemy-connector", "connection_info": "sqlite:///app.db"})
    source = {"database": "app", "query": "SELECT * FROM t WHERE :date > '2000'", "cursor": "id"}
    project.pipeline(*MERGE, flow="copy-query", source=source, columns=None)
    assert [project.run().counts[0] for _ in range(2)] == [3, 1]
    assert warehouse.rows() == [(1, "a"), (2, "7"), (5000, None)]


def test_preview_and_connect_write_nothing(project, origin, warehouse):
    project.copy(origin, "SELECT g AS id FROM generate_series(1, 3000000) g")
    assert "from its start" in project.towpath("preview", "job", "--blocks", "blocks.yaml").out
    assert project.towpath("check", "job", "--connect", "--blocks", "blocks.yaml").status == 0
    project.copy(origin, "SELECT 1 AS a, 2 AS a")
    assert "two columns called `a`" in project.towpath("preview", "job", "--blocks", "blocks.yaml").err
    assert not warehouse.path.exists()


@pytest.mark.parametrize("origin", ["mariadb"], indirect=True)
def test_mysql_is_not_given_an_offset_for_a_zone_that_had_daylight_saving(project, origin):
    project.copy(origin, "SELECT 1 AS n", timezone="America/Sao_Paulo")
    assert "time zone tables" in project.fail()


def test_an_error_that_a_cell_causes_stays_out_of_slack(project, origin, slack):
    project.copy(origin, "SELECT v::regclass::text FROM (SELECT 'private' || random() AS v) t", alert="alerts")
    assert "private" in project.fail()
    assert "private" not in slack.texts[0]


@pytest.mark.parametrize("cursor", [{}, {"cursor": "id"}])
def test_the_querys_order_does_not_choose_between_rows_with_one_key(project, origin, warehouse, cursor):
    origin.sql("CREATE TABLE {s}.t (tenant int, id int, PRIMARY KEY (tenant, id)); INSERT INTO {s}.t VALUES (2, 1)")
    source = {"query": "SELECT * FROM {s}.t ORDER BY tenant, id"} | cursor
    project.copy(origin, source, "merge", {"key": "id"})
    project.run()
    origin.sql("INSERT INTO {s}.t VALUES (1, 1), (3, 1)")
    assert f"lost from {warehouse.table}" in (said := project.fail()) and "`destination.order_by`" in said
    assert warehouse.rows() == [(2, 1)]
    project.copy(origin, source, "merge", {"key": "id", "order_by": "tenant"})
    project.run()
    assert warehouse.rows() == [(3, 1)]
