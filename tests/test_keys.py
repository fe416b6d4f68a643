"""A merge neither folds different rows into one, nor gives an old row a twin."""

import sys

import pytest

SOURCES = pytest.mark.parametrize("origin", ["postgres", "mariadb", "duckdb", "redshift"], indirect=True)
TENANTS = "SELECT * FROM (VALUES (1, 7, 'a'), (1, 8, 'b'), (2, 7, 'c')) AS t(tenant, id, v)"


@pytest.mark.destinations
def test_part_of_a_key_is_refused_and_either_remedy_works(project, origin, warehouse, slack):
    project.copy(origin, TENANTS, "merge", {"key": "id"}, alert="alerts")
    assert "the query, rows 1 and 3: they differ" in (said := project.fail()) and "Their key is 7" in said
    assert warehouse.columns() == [] and "Their key" not in slack.texts[0]
    project.copy(origin, TENANTS, "merge", {"key": "id", "order_by": "tenant"})
    assert project.run().counts == (3, 2, 0, 1)
    project.copy(origin, TENANTS, "merge", {"key": ["tenant", "id"]})
    project.run()
    assert warehouse.rows("v") == [("a",), ("b",), ("c",)]


@pytest.mark.parametrize(
    ("query", "order_by", "values"),
    [
        (f"{TENANTS} ORDER BY tenant DESC", [], None),
        (f"{TENANTS} ORDER BY id", [], None),
        (f"{TENANTS} UNION ALL VALUES (2, 7, 'c')", ["tenant"], ["b", "c"]),
        (f"{TENANTS} UNION ALL VALUES (1, 7, 'loses anyway')", ["tenant"], ["b", "c"]),
        (f"{TENANTS} UNION ALL VALUES (2, 7, 'tie')", ["tenant"], None),
    ],
)
def test_only_a_choice_that_nothing_decides_is_refused(project, origin, warehouse, query, order_by, values):
    project.copy(origin, query, "merge", {"key": "id", "order_by": order_by})
    if values:
        project.run()
        assert warehouse.rows("v") == [(value,) for value in values]
    else:
        assert "`destination.order_by`" in project.fail()


@SOURCES
def test_rows_that_a_cursor_reads_in_different_runs_collide_too(project, origin, warehouse):
    origin.sql("CREATE TABLE {s}.t (tenant int, id int, n int)")
    origin.sql("INSERT INTO {s}.t VALUES (1, 7, 1), (1, 8, 5000)")
    source = {"table": "{s}.t", "cursor": "n"}
    project.copy(origin, source, "merge", {"key": "k"}, filters=[{"rename": {"id": "k"}}])
    project.run()
    origin.sql("INSERT INTO {s}.t VALUES (2, 7, 5001)")
    assert "they differ" in project.fail()
    project.copy(origin, source, "merge", {"key": ["tenant", "k"]}, filters=[{"rename": {"id": "k"}}])
    project.run()
    assert warehouse.rows("n, tenant") == [(1, 1), (5000, 1), (5001, 2)]


@pytest.mark.parametrize(
    ("key", "filters"),
    [
        ("id", [{"hash": {"columns": "id", "key": "pepper"}}]),
        ("id", [{"add": {"id": "'eu-' || id"}}]),
        ("id", [{"rename": {"id": "old", "v": "id"}}]),
        (["region", "id"], [{"add": {"region": "'eu'"}}]),
    ],
)
def test_keys_that_would_change_ask_for_a_full_refresh(project, origin, warehouse, key, filters):
    origin.sql("CREATE TABLE {s}.t AS SELECT g::text AS id, 'v' || g AS v, g AS n FROM generate_series(1, 3) g")
    project.add_blocks(pepper={"type": "secret", "value": "key"})
    source = {"table": "{s}.t", "cursor": "n"}
    project.copy(origin, source, "merge", {"key": "id"})
    project.run()
    before = warehouse.rows()
    project.copy(origin, source, "merge", {"key": key, "new_columns": "add"}, filters=filters)
    assert "`destination.key`" in (said := project.fail()) and "Run with --full-refresh" in said
    assert warehouse.rows() == before
    project.run("--full-refresh")
    assert (project.run().state, len(warehouse.rows())) == ("nothing-new", 3)


@pytest.mark.parametrize(
    ("query", "is_refused"),
    [
        ("SELECT 'eu-' || id AS id, n FROM {s}.t", True),
        ("SELECT k AS id, n FROM (SELECT (id + 1)::text AS k, n FROM {s}.t) AS inner_query", True),
        ("SELECT id::varchar(9) AS id, n FROM {s}.t", False),  # which writes over every old row
        ("SELECT t.id::text AS id, n FROM {s}.t WHERE n > 1", False),
    ],
)
def test_an_edited_query_must_give_the_same_keys(project, origin, warehouse, query, is_refused):
    origin.sql("CREATE TABLE {s}.t AS SELECT g AS id, g AS n FROM generate_series(1, 3) g")
    project.copy(origin, {"query": "SELECT id::text AS id, n FROM {s}.t", "cursor": "n"}, "merge", {"key": "id"})
    project.run()
    project.copy(origin, {"query": query, "cursor": "n"}, "merge", {"key": "id"})
    assert "could be doubled" in project.fail() if is_refused else project.run()
    assert warehouse.rows("id") == [("1",), ("2",), ("3",)]


def test_a_key_column_that_the_source_renamed_is_the_same_key(project, origin, warehouse):
    project.copy(origin, "SELECT 1 AS id, 'a' AS v", "merge", {"key": "id"})
    project.run()
    project.copy(origin, "SELECT 1 AS uid, 'b' AS v", "merge", {"key": "id"}, filters=[{"rename": {"uid": "id"}}])
    project.run()
    assert warehouse.rows() == [(1, "b")]


def test_edited_python_counts_only_if_it_changes_the_key(project, warehouse):
    def edit(change):
        sys.modules.pop("own_step", None)
        code = f"import towpath\n@towpath.python_filter\ndef step(frame):\n    return frame.assign({change})\n"
        project.write("own_step.py", code)
        project.land(**{f"f{len(change)}": "1,a"})

    project.pipeline("merge", {"key": "id"}, filters=[{"python": "own_step:step"}])
    for change in ("v='x'", "v='xyz'"):
        edit(change)
        project.run()
    edit("id=frame.id + 100")
    assert "`destination.key`" in project.fail()
    assert warehouse.rows() == [(1, "xyz")]


def test_a_narrower_key_that_the_tables_rows_repeat_is_refused(project, warehouse):
    project.pipeline("merge", {"key": ["id", "v"]})
    project.land(a="1,a\n1,b")
    project.run()
    (project.folder / "landing/a.csv").unlink()
    project.pipeline("merge", {"key": "id"})
    project.land(b="1,c")
    assert "NULL or repeated" in (said := project.fail()) and "Run with --full-refresh" not in said
    warehouse.sql("DELETE FROM {s}.t")
    project.run("--full-refresh")
    assert warehouse.rows() == [(1, "c")]


@pytest.mark.destinations
def test_a_key_read_from_another_column_is_refused_unless_the_user_vouches_for_it(project, warehouse):
    def load(name, header, source):
        project.write(f"landing/{name}.csv", f"{header},v\n{'1,' * len(header.split(','))}{name}\n")
        columns = [{"name": "id", "type": "integer", "from": source}, {"name": "v", "type": "string"}]
        project.pipeline("merge", {"key": "id"}, columns=columns)

    project.write("landing/0.csv", "no,v\n9,kept\n")
    load("a", "no", "no")
    project.run()
    load("b", "number", "number")  # which is a renaming, as `no` is gone
    project.run()
    load("c", "number,ref", "ref")
    warehouse.sql(project.fail().partition("this SQL: ")[2].splitlines()[0])
    project.run()
    assert warehouse.rows() == [(1, "c"), (9, "kept")]


@pytest.mark.parametrize(("key", "filters"), [("at", []), ("day", [{"add": {"day": 'CAST("at" AS date)'}}])])
def test_a_key_that_depends_on_the_zone_changes_with_it(project, warehouse, key, filters):
    columns = [{"name": "at", "type": "timestamp"}, {"name": "v", "type": "string"}]
    project.pipeline("merge", {"key": key}, columns=columns, filters=filters)
    project.write("landing/a.csv", "at,v\n2026-01-05 20:00:00Z,a\n" if filters else "at,v\n2026-01-05 20:00:00,a\n")
    project.run()
    project.pipeline("merge", {"key": key}, columns=columns, filters=filters, timezone="Asia/Tokyo")
    project.write("landing/b.csv", (project.folder / "landing/a.csv").read_text().replace(",a", ",b"))
    assert "could be doubled" in project.fail()
    project.run("--full-refresh")
    assert warehouse.rows("v") == [("b",)]


def test_python_that_changes_only_a_later_files_keys_is_still_caught(project, warehouse):
    project.pipeline("merge", {"key": "v"})
    project.land(a="1,X")
    project.run()
    code = "import towpath\n@towpath.python_filter\ndef step(frame):\n    return frame.assign(v=frame.v.str.lower())\n"
    project.write("lowering.py", code)
    project.pipeline("merge", {"key": "v"}, filters=[{"python": "lowering:step"}])
    project.land(b="2,y")
    project.run()
    project.land(c="3,X")
    assert "could be doubled" in project.fail()
    project.run("--full-refresh")
    assert warehouse.rows() == [(2, "y"), (3, "x")]
