"""MySQL and MariaDB as sources: their packets, time zones, character sets and settings."""

import datetime as dt
import hashlib
from decimal import Decimal

import pytest

pytestmark = pytest.mark.parametrize("origin", ["mariadb"], indirect=True)
FULL = 2**24 - 1
TORONTO = {"timezone": "America/Toronto"}
# In Toronto, the clocks went back from 02:00 to 01:00 at 06:00 UTC.
AUTUMN = ["03:30:00", "05:30:00.5", "06:10:00", "06:30:00.5"]
INSTANTS = [(id, dt.datetime.fromisoformat(f"2025-11-02 {time}Z")) for id, time in enumerate(AUTUMN)]


def numbers(most):
    """A table whose column `seq` counts from 1."""
    digits = f"({' UNION ALL '.join(f'SELECT {n} AS n' for n in range(10))})"
    places = range(len(str(most)))
    total = " + ".join(f"d{place}.n * {10**place}" for place in places)
    rows = f"SELECT {total} AS seq FROM {', '.join(f'{digits} d{place}' for place in places)}"
    return f"(SELECT seq FROM ({rows}) every WHERE seq BETWEEN 1 AND {most} ORDER BY seq LIMIT {most}) numbers"


def is_mariadb(origin):
    return "MariaDB" in origin.sql("SELECT VERSION()")[0][0]


def starts_with(origin, setting):
    """Each session has the setting, as if it were the server's."""
    origin.block["connect_args"] = {"init_command": f"SET {setting}"}


@pytest.fixture
def autumn(origin):
    origin.sql("CREATE TABLE {s}.t (id int PRIMARY KEY, seen timestamp(6) NULL, KEY (seen))")
    origin.sql(f"INSERT INTO {{s}}.t VALUES {', '.join(f'({id}, {str(at)[:-6]!r})' for id, at in INSTANTS)}")
    origin.sql("CREATE VIEW {s}.v AS SELECT id, seen, HOUR(seen) AS hour FROM {s}.t")


def test_values_of_every_length_arrive(project, origin, warehouse):
    """Around each size of length prefix, and rows that fill one or two packets exactly."""
    origin.sql("SET GLOBAL max_allowed_packet = 64 * 1024 * 1024")
    lengths = [0, 1, 250, 251, 255, 256, 2**16 - 1, 2**16, FULL - 6, FULL - 5, FULL, FULL + 1, 2 * FULL - 10, 3]
    origin.sql("CREATE TABLE {s}.lengths (id serial, n int)")
    origin.sql(f"INSERT INTO {{s}}.lengths (n) VALUES {', '.join(f'({n})' for n in lengths)}")
    project.copy(origin, "SELECT REPEAT(X'FF', n) AS v, NULL AS nothing FROM {s}.lengths ORDER BY id")
    project.run()
    expected = [(hashlib.md5(b"\xff" * n).hexdigest(), None) for n in lengths]
    assert warehouse.sql("SELECT md5(v), nothing FROM {s}.t") == expected


def test_many_rows_keep_their_nulls_and_empty_texts(project, origin, warehouse):
    project.copy(origin, f"SELECT ELT(seq % 3, '', REPEAT('é', seq % 200)) AS v, seq AS n FROM {numbers(90_000)}")
    assert project.run().counts == (90_000, 90_000, 0, 0)
    expected = "CASE n % 3 WHEN 1 THEN '' WHEN 2 THEN repeat('é', (n % 200)::INT) END"
    assert warehouse.sql(f"SELECT n FROM {{s}}.t WHERE v IS DISTINCT FROM {expected}") == []


def test_an_error_after_many_rows_publishes_none(project, origin, warehouse):
    project.copy(origin, f"SELECT REPEAT('x', 50) AS v, IF(seq < 90000, 0, ~0 + seq) AS n FROM {numbers(90_001)}")
    assert "error 1690" in project.fail()
    assert warehouse.columns() == []


def test_instants_in_the_repeated_hour_arrive_exact(project, origin, warehouse, autumn):
    for source in (
        {"table": "{s}.t"},
        "SELECT * FROM {s}.t",
        "WITH c AS (SELECT * FROM {s}.v) SELECT DISTINCT c.id, c.seen FROM c JOIN {s}.t ORDER BY c.id DESC",
    ):
        project.copy(origin, source, **TORONTO)
        project.run()
        assert warehouse.rows() == INSTANTS, source


@pytest.mark.parametrize("source", [{"table": "{s}.v"}, "SELECT *, HOUR(seen) AS hour FROM {s}.t"])
def test_a_view_and_a_query_see_the_pipelines_zone(project, origin, warehouse, autumn, source):
    project.copy(origin, source, **TORONTO)
    project.run()
    assert warehouse.rows() == [(*row, hour) for row, hour in zip(INSTANTS, [23, 1, 1, 1], strict=True)]


def test_a_computed_instant_is_exact_or_refused(project, origin, warehouse, autumn):
    query = "SELECT id, COALESCE(seen, seen) AS seen FROM {s}.t %s ORDER BY id"
    project.copy(origin, query % "WHERE id = 0", **TORONTO)
    project.run()
    project.copy(origin, query % "", **TORONTO)
    if not is_mariadb(origin):
        said = project.fail()
        assert "row 2, column `seen`" in said and "`timezone: UTC`" in said
        assert warehouse.rows() == INSTANTS[:1]
        project.copy(origin, query % "", timezone="UTC")
    project.run()
    assert warehouse.rows() == INSTANTS


@pytest.mark.parametrize("source", [{"table": "{s}.t"}, {"query": "SELECT id, seen FROM {s}.v"}])
def test_a_cursor_passes_no_row_in_the_repeated_hour(project, origin, warehouse, autumn, source):
    origin.sql("CREATE TABLE {s}.later AS SELECT * FROM {s}.t")
    origin.sql("DELETE FROM {s}.t WHERE id > 1")
    project.copy(origin, source | {"cursor": "seen", "look_back": "1m"}, "merge", {"key": "id"}, **TORONTO)
    project.run()
    origin.sql("INSERT INTO {s}.t SELECT * FROM {s}.later WHERE id > 1")
    project.run()
    assert warehouse.rows() == INSTANTS


def test_a_zero_timestamp_is_refused_in_any_zone(project, origin, warehouse, autumn):
    origin.sql("INSERT INTO {s}.t VALUES (9, 0)")
    for source in ({"table": "{s}.t"}, "SELECT id, seen FROM {s}.v WHERE id = 9"):
        project.copy(origin, source, **TORONTO)
        assert "column `seen`: the value does not fit" in project.fail()
    project.copy(
        origin, "SELECT id, IF(UNIX_TIMESTAMP(seen) > 0, seen, NULL) AS seen FROM {s}.t WHERE id = 9", **TORONTO
    )
    project.run()
    assert warehouse.rows() == [(9, None)]


def test_the_servers_settings_cut_nothing(project, origin, warehouse):
    starts_with(origin, "sql_select_limit = 1, group_concat_max_len = 4, character_set_results = latin1")
    project.copy(origin, f"SELECT seq % 2 AS id, GROUP_CONCAT('例') AS v FROM {numbers(6)} GROUP BY 1")
    project.run()
    assert warehouse.rows() == [(0, "例,例,例"), (1, "例,例,例")]


def test_a_value_beyond_the_packet_size_is_not_null(project, origin, warehouse):
    project.copy(origin, "SELECT LENGTH(REPEAT('x', 2000000)) AS n")
    origin.sql("SET GLOBAL max_allowed_packet = 1024 * 1024")
    try:
        assert "Raise `max_allowed_packet`" in project.fail()
        assert warehouse.columns() == []
    finally:
        origin.sql("SET GLOBAL max_allowed_packet = 64 * 1024 * 1024")
    project.run()
    assert warehouse.rows() == [(2_000_000,)]


def test_a_recursion_that_the_server_stops_is_not_loaded(project, origin, warehouse):
    query = "WITH RECURSIVE c AS (SELECT 1 AS n UNION ALL SELECT n + 1 FROM c WHERE n < 2000) SELECT * FROM c"
    setting = "max_recursive_iterations" if is_mariadb(origin) else "cte_max_recursion_depth"
    project.copy(origin, query)
    assert setting in project.fail()
    starts_with(origin, f"{setting} = 2000")
    project.copy(origin, query)
    assert project.run().counts[1] == 2000


@pytest.mark.parametrize("value", ["0000-00-00", "2026-01-00"])
def test_a_zero_date_is_refused_beside_a_timestamp(project, origin, value):
    origin.sql("CREATE TABLE {s}.t (d date, seen timestamp NULL)")
    origin.sql(f"INSERT INTO {{s}}.t VALUES ('{value}', NULL)")
    for zone in ({}, TORONTO):
        project.copy(origin, "SELECT * FROM {s}.t ORDER BY d", **zone)
        assert "row 1, column `d`" in project.fail()


def test_a_character_that_cannot_be_converted_is_not_a_question_mark(project, origin, warehouse):
    origin.sql("CREATE TABLE {s}.t (id int PRIMARY KEY, v varchar(9) CHARSET sjis)")
    origin.sql("INSERT INTO {s}.t VALUES (1, '例?'), (2, NULL)")
    project.copy(origin, {"table": "{s}.t"})
    project.run()
    origin.sql("INSERT INTO {s}.t VALUES (3, X'8740')")
    assert "row 3, column `v`" in project.fail()
    assert warehouse.rows() == [(1, "例?"), (2, None)]
    project.copy(origin, "SELECT id, CONVERT(BINARY `v` USING cp932) AS v FROM {s}.t")
    project.run()
    assert warehouse.rows() == [(1, "例?"), (2, None), (3, "①")]


def test_a_table_brings_every_column_in_any_sql_mode(project, origin, warehouse):
    columns = {
        "int INVISIBLE": ("7", 7),
        "decimal(6,2) zerofill": ("1.5", Decimal("1.5")),
        "decimal(3,3)": ("-0.999", Decimal("-0.999")),
        "double zerofill": ("0.1", 0.1),
        "float(7,2)": ("1.25", 1.25),
        "int unsigned": ("4294967295", 2**32 - 1),
        "boolean": ("2", 2),
        "bit(64)": ("~0", 2**64 - 1),
        "set('a','b')": ("'a,b'", "a,b"),
        "binary(2)": ("'a'", b"a\0"),
        "text CHARSET latin1": ("'é€'", "é€"),
        "text CHARSET utf16": ("'😀?'", "😀?"),
        "varchar(9) COLLATE utf8mb4_bin": ("'a '", "a "),
        "json": ("'[12345678901234567890]'", "[12345678901234567890]"),
        "point": ("POINT(0, 0)", bytes.fromhex("000000000101000000") + bytes(16)),
        "timestamp NULL": ("NULL", None),
    }
    origin.sql(f"CREATE TABLE {{s}}.t ({', '.join(f'c{at} {type}' for at, type in enumerate(columns))})")
    origin.sql(f"INSERT INTO {{s}}.t SET {', '.join(f'c{at} = {sql}' for at, (sql, _) in enumerate(columns.values()))}")
    starts_with(origin, "sql_mode = 'ANSI,TRADITIONAL,NO_BACKSLASH_ESCAPES'")
    project.copy(origin, {"table": "{s}.t"})
    project.run()
    assert warehouse.rows() == [tuple(value for _, value in columns.values())]
