"""A cursor passes no row for good, and rows that it only reads again are no news."""

import sqlite3
import sys
import time

import duckdb
import pytest

from support import servers, warehouses
from towpath.sources.query.query_tree import QueryTree

SOURCES = pytest.mark.parametrize("origin", ["postgres", "mariadb", "duckdb", "redshift"], indirect=True)
MERGE = ("merge", {"key": "id", "new_columns": "add"})
BY_N = {"table": "{s}.t", "cursor": "n", "look_back": 1}


def fill(origin, count=9):
    origin.sql("CREATE TABLE {s}.t (id int, n int, v varchar(20))")
    origin.sql(f"INSERT INTO {{s}}.t VALUES {', '.join(f'({n}, {n}, {n})' for n in range(1, count + 1))}")


@pytest.mark.destinations
def test_rows_that_are_only_read_again_are_no_news(project, origin, warehouse):
    origin.sql(
        "CREATE TABLE {s}.t AS SELECT 1 AS id, 1 AS n, 'a'::text AS v, 0.1::float8 AS f, NULL::date AS d, true AS b, "
        "'{\"k\": 1}'::jsonb AS j, now() AS seen"
    )
    project.copy(origin, BY_N, *MERGE, filters=[{"add": {"loaded_at": "now()"}}])
    project.run()
    assert ((again := project.run()).state, again.counts) == ("nothing-new", (1, 0, 0, 1))
    for change in ["v = 'a '", "v = 'A '", "d = '2026-01-05'", "j = NULL"]:
        origin.sql(f"UPDATE {{s}}.t SET {change}")
        assert project.run().state == "loaded"
    assert warehouse.rows("v, j") == [("A ", None)]


def test_a_dead_source_fails_expect_every_though_another_pipeline_loads_the_table(project, origin):
    fill(origin)
    project.copy(origin, "SELECT *, now() AS read_at FROM {s}.t", *MERGE, name="other")
    source = {"query": "SELECT *, now() AS read_at FROM {s}.t WHERE n > 0", "cursor": "n"}
    project.copy(origin, source, *MERGE, expect_every="1s")
    project.run()
    time.sleep(1.1)
    assert project.towpath("run", "other", "--blocks", "blocks.yaml").status == 0
    assert "`expect_every` is 1s" in project.fail()
    origin.sql("INSERT INTO {s}.t VALUES (10, 10, 'new')")
    assert project.run().state == "loaded"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"filters": [{"add": {"v": "v || 'a'"}}]}, {"filters": [{"add": {"v": "v || 'b'"}}]}),
        ({}, {"timezone": "Asia/Tokyo"}),
    ],
)
def test_an_edit_starts_it_over_and_so_does_undoing_the_edit(project, origin, before, after):
    fill(origin)
    for keys in (before, after, before):
        project.copy(origin, BY_N, *MERGE, **keys)
        assert [project.run().counts[0] for _ in range(2)] == [9, 2]
    project.copy(origin, BY_N, *MERGE, **before, checks={"non_null": "v"})
    assert project.run().counts[0] == 2


def test_a_new_hash_key_or_date_starts_it_over(project, origin, warehouse):
    fill(origin)
    filters = [{"hash": {"columns": "v", "key": "pepper"}}, {"where": "id <= day(:date)"}]
    project.copy(origin, BY_N, *MERGE, filters=filters)
    project.add_blocks(pepper={"type": "secret", "value": "one"})
    project.run("--date", "2026-01-03")
    assert "started over" in project.run("--date", "2026-01-09").err
    old = warehouse.rows("v")
    project.add_blocks(pepper={"type": "secret", "value": "two"})
    project.run("--date", "2026-01-09")
    assert len(old) == len(new := warehouse.rows("v")) == 9 and not set(old) & set(new)


def test_an_edit_to_what_a_python_filter_imports_starts_it_over(project, origin, warehouse):
    fill(origin)
    project.write(
        "tagging.py",
        "import towpath\nfrom tags import TAG\n"
        "@towpath.python_filter\ndef step(frame):\n    return frame.assign(v=TAG)\n",
    )
    project.copy(origin, BY_N, *MERGE, filters=[{"python": "tagging:step"}])
    for tag in ("old", "newer"):
        project.write("tags.py", f"TAG = {tag!r}")
        for name in ("tags", "tagging"):
            sys.modules.pop(name, None)
        project.run()
        assert warehouse.rows("DISTINCT v") == [(tag,)]


@pytest.mark.parametrize(
    ("query", "filter", "read"),
    [
        ("", "get_current_timestamp() > '2000-01-01'", 9),
        ("", "ago(INTERVAL 1 DAY) > '2000-01-01'", 9),
        ("WHERE current_date - id > '2000-01-01'", "true", 9),
        ("WHERE n < extract(epoch FROM now())", "true", 2),  # which bounds the cursor itself
        ("WHERE v <> 'now'", "true", 2),
    ],
)
def test_it_starts_over_each_time_if_the_clock_chooses_the_rows(project, origin, query, filter, read):
    fill(origin)
    source = {"query": f"SELECT * FROM {{s}}.t {query}", "cursor": "n", "look_back": 1}
    project.copy(origin, source, *MERGE, filters=[{"where": filter}])
    assert [project.run().counts[0] for _ in range(2)] == [9, read]


def test_a_changed_type_or_a_restored_dump_starts_it_over(project, origin, warehouse):
    fill(origin)
    project.copy(origin, BY_N, *MERGE)
    project.run()
    origin.sql("ALTER TABLE {s}.t ALTER v TYPE varchar(30) USING v || '!'")
    project.run()
    assert warehouse.rows("min(v)") == [("1!",)]
    origin.sql("CREATE TABLE {s}.dump AS TABLE {s}.t; UPDATE {s}.dump SET v = '0' WHERE id = 1")
    origin.sql("DROP TABLE {s}.t; ALTER TABLE {s}.dump RENAME TO t")
    project.run()
    assert warehouse.rows("min(v)") == [("0",)]
    origin.sql("TRUNCATE {s}.t; INSERT INTO {s}.t VALUES (1, 1, '!'), (9, 9, '9')")
    project.run()
    assert warehouse.rows("min(v)") == [("!",)]


def test_a_column_that_was_dropped_from_the_table_is_filled_for_every_row(project, origin, warehouse):
    fill(origin)
    project.copy(origin, BY_N, *MERGE)
    project.run()
    warehouse.sql("ALTER TABLE {s}.t DROP v")
    project.run()
    assert warehouse.rows("count(v)") == [(9,)]


@SOURCES
def test_a_source_that_went_back_is_read_again(project, origin, warehouse):
    fill(origin)
    project.copy(origin, BY_N, *MERGE)
    project.run()
    origin.sql("DELETE FROM {s}.t WHERE id > 3")
    origin.sql("INSERT INTO {s}.t VALUES (40, 4, 'after the restore')")
    assert "highest value has gone back" in project.run().err
    assert warehouse.rows("max(id)") == [(40,)]
    assert ((again := project.run()).counts[0], "gone back" in again.err) == (2, False)


@pytest.mark.parametrize("writes_first", [True, False])
@pytest.mark.parametrize("origin", ["postgres", "mariadb"], indirect=True)
def test_it_waits_for_an_open_transaction_and_then_moves_on(project, origin, warehouse, writes_first):
    fill(origin, 3)
    project.copy(origin, BY_N, *MERGE)
    project.run()
    late = f"INSERT INTO {origin.table} VALUES (4, 4, 'late')"
    with origin.connect() as connection, connection.cursor() as slow:
        slow.execute("BEGIN")
        slow.execute(late if writes_first else f"SELECT * FROM {origin.table}")
        origin.sql("INSERT INTO {s}.t VALUES (50, 50, 'a')")
        project.run()
        origin.sql("INSERT INTO {s}.t VALUES (60, 60, 'a')")
        assert "waits for a transaction" in project.run().err
        slow.execute("SELECT 1" if writes_first else late)
        slow.execute("COMMIT")
    project.run()
    assert warehouse.rows("id") == [(1,), (2,), (3,), (4,), (50,), (60,)]
    assert project.run().counts[0] == 1


def test_it_keeps_up_with_a_source_that_always_has_some_transaction_open(project, origin):
    fill(origin, 1)
    project.copy(origin, BY_N, *MERGE)
    for n in (10, 20, 30, 40):
        origin.sql(f"INSERT INTO {{s}}.t VALUES ({n}, {n}, 'a')")
        with origin.connect() as busy:
            busy.execute("BEGIN; SELECT txid_current()")
            read = project.run().counts[0]
    assert read == 3


@pytest.mark.heavy
def test_it_waits_on_a_standby_too(project, warehouse):
    with servers.postgres_server() as port, servers.postgres_server(standby_of=port) as standby_port:
        (primary := warehouses.Postgres(port)).sql("CREATE SCHEMA {s}")
        (standby := warehouses.Postgres(standby_port)).schema = primary.schema
        fill(primary, 3)
        project.copy(standby, BY_N, *MERGE)

        def run():
            ((written,),) = primary.sql("SELECT pg_current_wal_lsn()")
            servers.wait_until(lambda: standby.sql(f"SELECT pg_last_wal_replay_lsn() >= '{written}'")[0][0])
            return project.run()

        run()
        with primary.connect() as slow:
            slow.execute(f"BEGIN; INSERT INTO {primary.table} VALUES (4, 4, 'late')")
            for n in (50, 60):
                primary.sql(f"INSERT INTO {{s}}.t VALUES ({n}, {n}, 'a')")
                run()
            slow.execute("COMMIT")
        run()
        assert (len(warehouse.rows()), run().counts[0]) == (6, 1)


@pytest.mark.parametrize("kind", ["duckdb", "sqlite"])
def test_two_files_of_one_name_have_a_cursor_each(project, warehouse, kind):
    for region, n in {"eu": 9000, "us": 1}.items():
        (project.folder / region).mkdir()
        with (duckdb if kind == "duckdb" else sqlite3).connect(f"{region}/app.db") as connection:
            connection.execute(f"CREATE TABLE t AS SELECT {n} AS id UNION ALL SELECT 9000 WHERE {n} = 1")
        url = {"type": "sqlalchemy-connector", "connection_info": f"sqlite:///{region}/app.db"}
        project.add_blocks(app={"type": "duckdb-database", "path": f"{region}/app.db"} if kind == "duckdb" else url)
        project.pipeline(
            *MERGE, flow="copy-query", source={"database": "app", "table": "t", "cursor": "id"}, columns=None
        )
        project.run()
    assert warehouse.rows() == [(1,), (9000,)]


@pytest.mark.parametrize("origin", ["mariadb"], indirect=True)
def test_mysql_needs_no_more_than_select(project, origin):
    fill(origin)
    origin.sql(f"CREATE USER {{s}} IDENTIFIED BY '{servers.PASSWORD}'")
    origin.sql("INSERT INTO mysql.db (Host, Db, User, Select_priv) VALUES ('%', '{s}', '{s}', 'Y')")
    origin.sql("FLUSH PRIVILEGES")
    origin.block["connection_info"] |= {"username": origin.schema, "database": origin.schema}
    project.copy(origin, BY_N, *MERGE, timezone="Europe/Lisbon")  # which the server need not know
    assert [project.run().counts[0] for _ in range(2)] == [9, 2]


@pytest.mark.parametrize(
    ("query", "reads_clock"),
    [
        ("SELECT * FROM t WHERE done AND (a AND u < now() - interval '3 hours')", False),
        ("SELECT t.* FROM t WHERE t.u::date < current_date AND u + interval '1 hour' < now()", False),
        ("SELECT id, changed AS u FROM t WHERE changed BETWEEN '2020-01-01' AND now()", False),
        ("SELECT * FROM t WHERE done OR u < now() - interval '3 hours'", True),
        ("SELECT * FROM t WHERE NOT (open AND u > now())", True),
        ("SELECT * FROM t WHERE extract(hour FROM u) < extract(hour FROM now())", True),
        ("SELECT * FROM t WHERE u < now() UNION ALL SELECT * FROM other", True),
        ("SELECT a.* FROM a JOIN b USING (id) WHERE b.u < now()", True),
        ("SELECT id, changed AS u FROM t WHERE u < now()", True),
        ("SELECT * FROM t WHERE id IN (SELECT id FROM other WHERE u < now())", True),
        ("SELECT *, now() AS as_of FROM t WHERE ships <= as_of", True),
    ],
)
def test_only_a_bound_on_every_rows_cursor_may_read_the_clock(query, reads_clock):
    assert QueryTree(query, "postgres").reads_clock("u") == reads_clock


@pytest.mark.parametrize(
    ("filters", "key", "read"),
    [
        ([{"where": "id > 0"}], "id", 2),
        ([{"where": "as_of > '2000-01-01'"}, {"drop": "as_of"}], "id", 9),
        ([{"rename": {"as_of": "seen"}}, {"add": {"y": "year(seen)"}}], "id", 9),
        ([], ["id", "as_of"], 9),
    ],
)
def test_a_stamp_that_a_filter_or_the_key_uses_reads_the_clock(project, origin, filters, key, read):
    fill(origin)
    source = {"query": "SELECT *, now() AS as_of FROM {s}.t", "cursor": "n", "look_back": 1}
    project.copy(origin, source, "merge", {"key": key}, filters=filters)
    assert [project.run().counts[0] for _ in range(2)] == [9, read]


@pytest.mark.parametrize("source", [{"table": "{s}.top"}, {"query": "SELECT id + 0 AS id, n + 0 AS n FROM {s}.top"}])
@pytest.mark.parametrize("origin", ["postgres", "mariadb", "duckdb"], indirect=True)
def test_a_redefined_view_starts_it_over(project, origin, warehouse, source):
    fill(origin)
    origin.sql("CREATE VIEW {s}.inside AS SELECT id, n FROM {s}.t WHERE id > 2")
    origin.sql("CREATE VIEW {s}.top AS SELECT id, n FROM {s}.inside WHERE id <> 1")
    project.copy(origin, source | {"cursor": "n", "look_back": 1}, *MERGE)
    assert [project.run().counts[0] for _ in range(2)] == [7, 2]
    for view, behind, least in [("inside", "t", 2), ("top", "inside", 1)]:
        origin.sql(f"CREATE OR REPLACE VIEW {{s}}.{view} AS SELECT id, n FROM {{s}}.{behind}")
        assert "views have changed" in project.run().err
        assert warehouse.rows("min(id)") == [(least,)]


@pytest.mark.parametrize("origin", ["postgres", "mariadb", "duckdb"], indirect=True)
def test_a_view_may_read_the_clock_too(project, origin):
    fill(origin)
    origin.sql("CREATE VIEW {s}.due AS SELECT * FROM {s}.t WHERE current_date - id > '2000-01-01'")
    origin.sql("CREATE VIEW {s}.stamped AS SELECT id, n, now() AS as_of FROM {s}.t")
    for rows, read in {"due": 9, "stamped": 2, "stamped WHERE as_of > '2000-01-01'": 9}.items():
        project.copy(origin, {"query": f"SELECT * FROM {{s}}.{rows}", "cursor": "n", "look_back": 1}, *MERGE)
        assert [project.run().counts[0] for _ in range(2)] == [9, read]


@pytest.mark.parametrize("table", ["t", "v"])
def test_a_refilled_partition_starts_it_over_but_a_new_or_dropped_one_does_not(project, origin, warehouse, table):
    origin.sql(
        "CREATE TABLE {s}.t (id int, n int, v text) PARTITION BY RANGE (n); CREATE VIEW {s}.v AS TABLE {s}.t; "
        "CREATE TABLE {s}.a PARTITION OF {s}.t FOR VALUES FROM (0) TO (5); "
        "CREATE TABLE {s}.b PARTITION OF {s}.t FOR VALUES FROM (5) TO (10) PARTITION BY LIST (id); "
        "CREATE TABLE {s}.b1 PARTITION OF {s}.b DEFAULT; INSERT INTO {s}.t VALUES (1, 1, 'a'), (5, 5, 'a'), (9, 9, 'a')"
    )
    project.copy(origin, BY_N | {"table": f"{{s}}.{table}"}, *MERGE)
    project.run()
    origin.sql("DROP TABLE {s}.a; CREATE TABLE {s}.c PARTITION OF {s}.t FOR VALUES FROM (10) TO (20)")
    assert project.run().counts[0] == 1
    swap = "DROP TABLE {s}.b1; CREATE TABLE {s}.b2 PARTITION OF {s}.b DEFAULT"
    for value, emptying in {"b": "TRUNCATE {s}.t", "c": swap}.items():
        origin.sql(f"{emptying}; INSERT INTO {{s}}.t VALUES (5, 5, '{value}'), (9, 9, 'a')")
        assert "a partition of the source" in project.run().err
        assert warehouse.rows("id, v")[1] == (5, value)
    assert project.run().counts[0] == 1


@pytest.mark.parametrize(("old", "new"), [("A@x", "a@x"), ("a@x", "A@x")])
@pytest.mark.parametrize("step", [{"add": {"v": "lower(v)"}}, {"python": "lowering:step"}])
def test_a_computed_key_cannot_merge_a_new_row_with_an_old_one(project, origin, warehouse, step, old, new):
    project.write(
        "lowering.py",
        "import towpath\n@towpath.python_filter\ndef step(frame):\n    return frame.assign(v=frame.v.str.lower())\n",
    )
    origin.sql(f"CREATE TABLE {{s}}.t (n int, v text); INSERT INTO {{s}}.t VALUES (1, '{old}'), (8, 'b@x')")
    project.copy(origin, BY_N, "merge", {"key": "v"}, filters=[step])
    project.run()
    origin.sql(f"INSERT INTO {{s}}.t VALUES (9, '{new}')")
    assert "the same `destination.key`" in project.fail()
    assert warehouse.rows() == [(1, "a@x"), (8, "b@x")]
    project.copy(origin, BY_N, "merge", {"key": "v", "order_by": "n"}, filters=[step])
    assert [project.run().counts[0] for _ in range(2)] == [3, 2]
    assert warehouse.rows() == [(8, "b@x"), (9, "a@x")]


@pytest.mark.parametrize(
    "step", [{"hash": {"columns": "v", "key": "pepper"}}, {"add": {"v": "md5(v)"}}, {"add": {"id": "7"}}]
)
def test_a_hashed_or_partly_constant_key_is_still_read_incrementally(project, origin, step):
    fill(origin)
    project.add_blocks(pepper={"type": "secret", "value": "one"})
    project.copy(origin, BY_N, "merge", {"key": ["id", "v"]}, filters=[step])
    assert [project.run().counts[0] for _ in range(2)] == [9, 2]


def test_an_older_row_is_held_to_order_by_too(project, origin, warehouse):
    fill(origin)
    project.copy(origin, BY_N, "merge", {"key": "id", "order_by": "v"})
    project.run()
    origin.sql("INSERT INTO {s}.t VALUES (1, 10, '0')")
    project.run()
    origin.sql("INSERT INTO {s}.t VALUES (1, 11, '1')")
    assert "the same `destination.key`" in project.fail()
    assert warehouse.rows()[0] == (1, 1, "1")


def test_a_new_column_is_announced_only_when_it_is_added(project, origin, warehouse):
    fill(origin)
    project.copy(origin, BY_N, *MERGE)
    project.run()
    origin.sql("DELETE FROM {s}.t; ALTER TABLE {s}.t ADD w int")
    assert "New columns" not in project.run().err and "w" not in warehouse.columns()
    origin.sql("INSERT INTO {s}.t VALUES (10, 10, 'a', 1)")
    assert "New columns: w" in project.run().err and "w" in warehouse.columns()
