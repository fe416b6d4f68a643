"""What every destination must do."""

import datetime as dt
import json
from decimal import Decimal

import pytest

from support.project import ID_AND_TEXT
from support.warehouses import MariaDb
from towpath.blocks.resolve import adapter
from towpath.config.files import read_pipeline
from towpath.core.connector import Adapters
from towpath.core.state import Checkpoint, Plan
from towpath.errors import StalePlanError

pytestmark = pytest.mark.destinations
MERGE = {"key": ["id"]}


@pytest.mark.quick
def test_replace_loads_every_file_and_only_when_something_changed(project, warehouse):
    project.pipeline()
    project.land(a="1,a", b="2,b")
    assert project.run().counts == (2, 2, 0, 0)
    project.land(a="1,a")
    assert project.run().state == "nothing-new"
    project.land(b="3,c")
    project.run()
    assert warehouse.rows() == [(1, "a"), (3, "c")]
    assert warehouse.state("objects", "name") == [("a.csv",), ("b.csv",)]


def test_append_takes_each_file_once_in_any_order(project, warehouse):
    project.pipeline("append")
    project.land(b="2,b")
    project.run()
    project.land(a="1,a")
    assert project.run().counts == (1, 1, 0, 0)
    assert project.run().state == "nothing-new"
    assert warehouse.rows() == [(1, "a"), (2, "b")]


def test_merge_lets_the_last_to_arrive_win(project, warehouse):
    project.pipeline("merge", MERGE)
    project.land(a="1,a\n2,first\n2,b")
    assert project.run().counts == (3, 2, 0, 1)
    project.land(b="2,x\n3,x", c="3,z\n2,")
    assert project.run().counts == (4, 2, 0, 2)
    assert warehouse.rows() == [(1, "a"), (2, None), (3, "z")]


@pytest.mark.quick
def test_merge_lets_the_highest_win_even_in_the_table(project, warehouse):
    project.pipeline("merge", MERGE | {"order_by": "n"}, columns=[*ID_AND_TEXT, {"name": "n", "type": "integer"}])
    project.write("landing/a.csv", "id,v,n\n1,new,2\n1,old,1\n1,unknown,\n2,old,1\n3,old,1\n4,old,1\n5,old,\n")
    project.run()
    project.write("landing/b.csv", "id,v,n\n1,late,1\n2,new,2\n3,tie,1\n4,unknown,\n5,known,0\n")
    assert project.run().counts == (5, 3, 0, 2)
    assert warehouse.rows("id, v") == [(1, "new"), (2, "new"), (3, "tie"), (4, "old"), (5, "known")]


@pytest.mark.quick
def test_every_type_arrives_exactly(project, warehouse):
    values = {
        "integer": ("-9223372036854775808", -(2**63)),
        "string": ('"it\'s \\ ""例""\n`"', 'it\'s \\ "例"\n`'),
        "float": ("0.1", 0.1),
        "boolean": ("TRUE", True),
        "decimal(38,9)": ("1234567890123456789.123456789", Decimal("1234567890123456789.123456789")),
        "decimal(20,12)": ("-0.000000000001", Decimal("-0.000000000001")),
        "date": ("0001-01-01", dt.date.min),
        "time": ("23:59:59.999999", dt.time.max),
        "datetime": ("9999-12-31 23:59:59.999999", dt.datetime.max),
        "timestamp": ("2026-01-05 09:00:00.25", dt.datetime(2026, 1, 5, 0, 0, 0, 250_000, dt.UTC)),
        "bytes": ("ab", b"ab"),
        "json": ('"{""k"":[1,null]}"', {"k": [1, None]}),
    }
    columns = [{"name": f"c{at}", "type": type} for at, type in enumerate(values)]
    project.pipeline(columns=columns, format={"header": False}, timezone="Asia/Tokyo")
    project.write("landing/a.csv", ",".join(text for text, _ in values.values()) + "\n0" + "," * 11 + "\n")
    project.run()
    (*first, document), second = warehouse.rows()
    if isinstance(warehouse, MariaDb):  # It keeps an instant as a DATETIME in UTC.
        first[9] = first[9].replace(tzinfo=dt.UTC)
    assert [*first, json.loads(document) if isinstance(document, str) else document] == [v for _, v in values.values()]
    assert second == (0, *[None] * 11)


def test_names_stay_names(project, warehouse):
    names = ["select", "Order Total", "氏名", "it's"]
    checks = {"non_null": names, "row_conditions": ["\"order total\" <> 'it''s; \\'"]}
    project.pipeline("merge", {"key": ["SELECT"]}, columns=[], checks=checks)
    project.write("landing/o'clock \\ 1.csv", ",".join(names) + "\n1,2,3,4\n")
    project.run()
    assert (warehouse.columns(), warehouse.rows()) == (names, [("1", "2", "3", "4")])
    assert project.run().state == "nothing-new"


@pytest.mark.parametrize("mode", ["replace", "append", "merge"])
def test_a_failed_check_leaves_table_and_record_alone(project, warehouse, mode):
    project.pipeline(mode, MERGE if mode == "merge" else {}, checks={"unique_key": ["v"]})
    project.land(a="1,a")
    project.run()
    project.land(b="2,a")
    assert "`unique_key: v`: 1 key would be repeated" in project.fail()
    assert warehouse.rows() == [(1, "a")]
    assert warehouse.state("objects", "name") == [("a.csv",)]


def test_a_first_load_that_fails_a_check_leaves_no_table(project, warehouse):
    project.pipeline(checks={"non_null": ["v"], "row_conditions": ["id > 0"]})
    project.land(a="1,\n2,")
    assert "`non_null: v`: 2 rows" in project.fail()
    project.land(a="-1,a")
    assert "`row_conditions: id > 0`: 1 row" in project.fail()
    assert warehouse.columns() == []


@pytest.mark.quick
def test_new_columns_are_added_only_when_allowed_and_checked(project, warehouse):
    project.pipeline("append", columns=[])
    project.land(a="01,a")
    project.run()
    project.write("landing/b.csv", "V,memo,id\nb,hello,02\n")
    project.land(c="03,c")
    assert "new_columns" in project.fail()
    project.pipeline("append", {"new_columns": "add"}, columns=[], checks={"non_null": ["memo"]})
    assert "2 rows would be NULL" in project.fail()
    assert warehouse.columns() == ["id", "v"]
    project.pipeline("append", {"new_columns": "add"}, columns=[])
    project.run()
    assert warehouse.rows() == [("01", "a", None), ("02", "b", "hello"), ("03", "c", None)]


def test_an_existing_table_keeps_its_types_defaults_and_views(project, warehouse):
    warehouse.create("note {text} DEFAULT 'none', v NUMERIC(5,1), id {float}")
    warehouse.sql("CREATE VIEW {s}.total AS SELECT SUM(id) AS n FROM {s}.t")
    project.pipeline()
    project.land(a="1,2.5")
    project.run()
    project.land(b="2,3\n3,2.55")
    assert "b.csv, line 3, column `v`: the value does not fit" in project.fail()
    assert warehouse.rows() == [("none", Decimal("2.5"), 1.0)]
    assert warehouse.sql("SELECT n FROM {s}.total") == [(1.0,)]


def test_replace_where_replaces_one_day(project, warehouse):
    columns = [{"name": "id", "type": "integer"}, {"name": "v", "type": "date"}]
    source = {"store": "landing", "path": "d{date:%d}"}
    project.pipeline(into={"replace_where": "v = :date"}, columns=columns, source=source)
    project.land(d04="4,2026-01-04", d05="5,2026-01-05")
    project.run("--date", "2026-01-04")
    project.run("--date", "2026-01-05")
    project.land(d04="40,2026-01-04")
    project.run("--date", "2026-01-04", "--full-refresh")
    project.land(d04="41,2026-01-04\n42,2026-01-05\n43,")
    assert "does not hold for 2 new rows" in project.fail("--date", "2026-01-04")
    assert warehouse.rows("id") == [(5,), (40,)]


def test_replace_with_nothing_needs_permission(project, warehouse):
    project.pipeline()
    project.land(a="1,a")
    project.run()
    project.land(a="")
    assert "allow_empty" in project.fail()
    assert warehouse.rows() == [(1, "a")]
    project.pipeline(into={"allow_empty": True})
    (project.folder / "landing/a.csv").unlink()
    project.run()
    assert warehouse.rows() == []


def test_rejects_are_kept_without_private_columns(project, warehouse):
    columns = [*ID_AND_TEXT, {"name": "email", "type": "string"}]
    project.pipeline(columns=columns, format={"max_bad_rows": 2}, filters=[{"where": "id < 4"}, {"drop": ["email"]}])
    project.write("landing/a.csv", "id,v,email,phone\n1,a,PRIVATE,PRIVATE\nx,b,PRIVATE,PRIVATE\n3,PRIVATE\n4,d,,\n")
    assert project.run().counts == (4, 1, 2, 1)
    assert warehouse.state("rejects", "line, file, column_name, content") == [
        (3, "a.csv", "id", '{"id": "x", "v": "b"}'),
        (4, "a.csv", None, None),
    ]
    assert "PRIVATE" not in str(warehouse.state("rejects", "*"))


def test_a_dropped_table_is_loaded_afresh(project, warehouse):
    project.pipeline("append")
    project.land(a="1,a")
    project.run()
    warehouse.sql("DROP TABLE {s}.t")
    project.land(b="2,b")
    project.run()
    assert warehouse.rows() == [(1, "a"), (2, "b")]
    assert project.run().state == "nothing-new"


def test_full_refresh_rebuilds_rows_and_record(project, warehouse):
    project.pipeline("merge", MERGE)
    project.land(a="1,a\n2,a", b="2,b")
    project.run()
    warehouse.sql("UPDATE {s}.t SET id = 9 WHERE id = 1")
    assert project.run("--full-refresh").counts == (3, 2, 0, 1)
    assert warehouse.rows() == [(1, "a"), (2, "b")]
    assert warehouse.state("objects", "name") == [("a.csv",), ("b.csv",)]


def test_a_plan_that_a_rival_overtook_cannot_commit(project, warehouse, monkeypatch):
    from towpath.core.state import RunInfo
    from towpath.sources.files.source import FileSource

    project.pipeline("append")
    project.land(a="1,a")
    project.run()
    monkeypatch.setenv("TOWPATH_BLOCKS", "blocks.yaml")
    pipeline = read_pipeline(project.folder / "deployments/job.yaml")
    slower = FileSource(pipeline, RunInfo("job", "slower", dt.date.min), Adapters(adapter))
    planned = Plan(slower.destination.state())
    project.land(b="2,b")
    project.run()
    with pytest.raises(StalePlanError), slower.open_writer(planned) as writer:
        writer.commit(Checkpoint(list(planned.state.objects.values())))
    assert warehouse.state("loads", "version") == [(1,), (2,)]
