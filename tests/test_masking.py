"""Clear values do not outlive a filter that drops or hashes them, and a column that is no longer fed is named."""

import re
import sys

import pytest
import yaml

from support.project import ID_AND_TEXT

DROP, HASH = {"drop": "v"}, {"hash": {"columns": "v", "key": "pepper"}}
CONTACTS = "SELECT 1 AS id, 'PRIVATE' AS v"


@pytest.fixture(autouse=True)
def _pepper(project):
    project.add_blocks(pepper={"type": "secret", "value": "key"})


def offered_sql(said):
    return re.search(r"this SQL: (.*?)(?: \(or (.*)\))?$", said, re.MULTILINE).groups()


@pytest.mark.destinations
@pytest.mark.parametrize("step", [DROP, HASH])
@pytest.mark.heavy
def test_the_offered_sql_removes_them_where_a_full_refresh_cannot(project, warehouse, step):
    project.pipeline("append", format={"max_bad_rows": 1})
    project.land(a="1,PRIVATE\nx,PRIVATE")
    project.run()
    (project.folder / "landing/a.csv").unlink()
    project.pipeline("append", filters=[step])
    assert "`v`, but its clear values remain in 1 row" in project.fail()  # though there is nothing new
    project.land(b="2,PRIVATE")
    said = project.fail()
    assert "--full-refresh" not in said
    assert len(warehouse.rows()) == 1
    warehouse.sql(offered_sql(said)[0])
    said = project.fail()
    assert "1 kept bad row" in said
    warehouse.sql(offered_sql(said)[0])
    project.run()
    assert len(warehouse.rows()) == 2 and "PRIVATE" not in str([warehouse.rows(), warehouse.state("rejects", "*")])


@pytest.mark.parametrize(
    "filters",
    [[DROP], [{"select": "id"}], [HASH, {"rename": {"v": "v_hash"}}], [{"python": "dropping:step"}]],
    ids=["drop", "select", "renamed-hash", "python"],
)
def test_a_full_refresh_removes_them(project, origin, warehouse, filters):
    sys.modules.pop("dropping", None)
    project.write("dropping.py", "import towpath\n@towpath.python_filter\ndef step(frame):\n    return frame[['id']]\n")
    project.copy(origin, CONTACTS, "merge", {"key": "id"})
    project.run()
    project.copy(origin, CONTACTS, "merge", {"key": "id", "new_columns": "add"}, filters=filters)
    assert "Run with --full-refresh" in project.fail()
    project.run("--full-refresh")
    project.run()
    assert "PRIVATE" not in str(warehouse.rows())


def test_a_column_that_was_loaded_under_another_name_counts_and_can_be_dropped(project, origin, warehouse):
    project.copy(origin, CONTACTS, "merge", {"key": "id"}, filters=[{"rename": {"v": "phone"}}])
    project.run()
    project.copy(origin, CONTACTS, "merge", {"key": "id"}, filters=[DROP])
    warehouse.sql(offered_sql(project.fail())[1])
    project.run()
    assert warehouse.rows() == [(1,)]


def test_a_merge_that_overwrites_them_all_goes_ahead(project, origin, warehouse):
    origin.sql("CREATE TABLE {s}.t AS SELECT g AS id, 'PRIVATE' AS v FROM generate_series(1, 3) g")
    source = {"table": "{s}.t", "cursor": "id", "look_back": 0}
    project.copy(origin, source, "merge", {"key": "id"})
    project.run()
    project.copy(origin, source, "merge", {"key": "id"}, filters=[HASH])
    origin.sql("DELETE FROM {s}.t WHERE id = 1")
    assert "remain in 1 row" in project.fail()
    warehouse.sql("DELETE FROM {s}.t WHERE id = 1")
    project.run()
    assert "PRIVATE" not in str(warehouse.rows())


@pytest.mark.destinations("postgres")
def test_rows_that_a_replace_updates_in_place_count(project, warehouse):
    warehouse.create("id int PRIMARY KEY, v text")
    warehouse.sql("CREATE TABLE {s}.child (parent int REFERENCES {s}.t)")
    project.pipeline()
    project.land(a="1,PRIVATE")
    project.run()
    project.pipeline(filters=[DROP])
    warehouse.sql(offered_sql(project.fail())[0])
    project.run()
    assert warehouse.rows() == [(1, None)]


def test_a_column_that_someone_else_fills_is_left_alone(project, warehouse):
    warehouse.create("id BIGINT, v VARCHAR")
    warehouse.sql("INSERT INTO {s}.t VALUES (1, 'theirs')")
    project.pipeline("merge", {"key": "id"}, filters=[DROP])
    for name in "ab":
        project.land(**{name: "1,ours"})
        project.run()
    assert warehouse.rows() == [(1, "theirs")]


@pytest.mark.parametrize("mode", ["replace", "append", "merge"])
def test_a_column_that_is_no_longer_fed_is_named_by_every_load(project, mode):
    into = {"key": "id"} if mode == "merge" else {}
    project.pipeline(mode, into)
    project.land(a="1,a")
    assert "not fed" not in project.run().err
    project.pipeline(mode, into, columns=ID_AND_TEXT[:1])
    for name in "bc":
        project.land(**{name: "2,b"})
        assert "not fed by this load: v" in project.run().err


SHORTENED = [HASH, {"add": {"v": "left(v, 16)"}}]
DERIVED = [{"add": {"w": "lower(v)"}}, DROP]


@pytest.mark.parametrize(("first", "then"), [([], SHORTENED), (DERIVED, [HASH, *DERIVED])])
def test_a_hash_counts_whatever_is_made_of_it(project, warehouse, first, then):
    project.pipeline("append", filters=first)
    project.land(a="1,PRIVATE")
    project.run()
    project.pipeline("append", filters=then)
    project.land(b="2,PRIVATE")
    warehouse.sql(offered_sql(project.fail())[0])
    assert [project.run().state for _ in range(2)] == ["loaded", "nothing-new"]
    assert [value and "private" not in value.lower() for _, value in warehouse.rows()] == [None, True]


@pytest.mark.parametrize("step", [DROP, HASH])
def test_a_renamed_pipeline_answers_for_its_old_rows(project, step):
    project.pipeline("append", name="former")
    project.land(a="1,PRIVATE")
    assert project.towpath("run", "former", "--blocks", "blocks.yaml").status == 0
    project.pipeline("append", filters=[step])
    project.land(b="2,PRIVATE")
    assert "clear values remain in 1 row" in project.fail()


def test_a_route_answers_for_its_old_rows_after_its_match_is_edited(project, warehouse):
    def route(match, *filters):
        into = {"database": "warehouse", "table": warehouse.table, "mode": "append"}
        routes = [{"match": match, "columns": ID_AND_TEXT, "filters": list(filters), "destination": into}]
        pipeline = {"flow": "route-files", "source": {"store": "landing"}, "routes": routes}
        project.write("deployments/job.yaml", yaml.safe_dump(pipeline))

    route(r".*\.csv")
    project.land(a="1,PRIVATE")
    project.run()
    route(r".*\.(csv|txt)", DROP)
    assert "clear values remain in 1 row" in project.fail()


def test_kept_bad_rows_count_after_the_column_is_gone(project, warehouse):
    project.pipeline("append", format={"max_bad_rows": 1})
    project.land(a="1,PRIVATE\nx,PRIVATE")
    project.run()
    warehouse.sql("ALTER TABLE {s}.t DROP COLUMN v")
    project.pipeline("append", filters=[DROP])
    project.land(b="2,PRIVATE")
    warehouse.sql(offered_sql(project.fail())[0])
    project.run()
    assert "PRIVATE" not in str(warehouse.state("rejects", "*"))


def test_a_column_that_python_makes_is_not_one_that_select_has_dropped(project):
    project.write(
        "scoring.py", "import towpath\n@towpath.python_filter\ndef step(frame):\n    return frame.assign(n=1)\n"
    )
    filters = [{"select": ["id", "v"]}, {"python": "scoring:step"}]
    project.pipeline("append", filters=filters)
    project.land(a="1,a")
    assert [project.run().state for _ in range(2)] == ["loaded", "nothing-new"]
    project.pipeline("append", filters=[*filters, {"drop": "n"}])
    assert "`n`, but its clear values remain" in project.fail()


@pytest.mark.parametrize(
    ("table", "step"),
    [("id BIGINT, v VARCHAR NOT NULL", DROP), ("id BIGINT, v BIGINT", HASH)],
    ids=["required", "number"],
)
def test_a_full_refresh_is_not_offered_where_the_column_must_go(project, warehouse, table, step):
    warehouse.create(table)
    project.pipeline("append")
    project.land(a="1,7")
    project.run()
    project.pipeline("append", {"new_columns": "add"}, filters=[step])
    said = project.fail()
    assert "--full-refresh" not in said
    warehouse.sql(offered_sql(said)[0].partition(" (and")[0])
    project.land(b="2,7")
    project.run()
    assert len(warehouse.rows()) == 2 and not any(value in (7, "7") for row in warehouse.rows() for value in row)
