"""Part of the input never passes for all of it, and no file is loaded twice under another name."""

import gzip
import os
import shutil
import threading
import time
from pathlib import Path

import pytest

from support.project import ID_AND_TEXT


def rows(count, v="a"):
    return "\n".join(f"{id},{v}" for id in range(count))


def source(**keys):
    return {"source": {"store": "landing", **keys}}


@pytest.mark.destinations
def test_a_few_rows_do_not_replace_many_until_a_full_refresh(project, warehouse):
    project.pipeline()
    project.land(a=rows(1000))
    project.run()
    project.land(a=rows(100))
    assert "would shrink from 1,000 rows to 100, but `checks.max_shrink` is 90%" in project.fail()
    assert warehouse.rows("COUNT(*)") == [(1000,)]
    project.run("--full-refresh")
    assert project.run().state == "nothing-new"
    assert warehouse.rows("COUNT(*)") == [(100,)]


@pytest.mark.parametrize(
    ("old", "new", "share", "allow_empty", "passes"),
    [
        (1000, 101, None, False, True),
        (999, 1, None, False, True),
        (1000, 1, None, True, True),
        (4, 2, "50%", True, False),
        (4, 3, "50%", False, True),
        (4, 4, "0%", False, True),
        (4, 3, "0%", False, False),
        (1000, 1, "100%", False, True),
        (4, 0, "100%", True, False),
    ],
)
def test_the_limit_on_shrinking(project, old, new, share, allow_empty, passes):
    project.pipeline(into={"allow_empty": allow_empty}, checks={"max_shrink": share})
    project.land(a=rows(old))
    project.run()
    project.land(a=rows(new, "b"))
    assert project.run().state == "loaded" if passes else "max_shrink" in project.fail()


def test_shrinking_is_measured_within_replace_where(project, warehouse):
    for v, count in {"a": 2000, "b": 3}.items():
        project.pipeline(into={"replace_where": f"v = '{v}'"})
        project.land(a=rows(count, v))
        project.run()
    project.pipeline(into={"replace_where": "v = 'a'"})
    project.land(a=rows(5))
    assert "from 2,000 rows to 5" in project.fail()


@pytest.mark.parametrize("kind", ["excel", "google"])
def test_a_tab_is_guarded_within_its_range(project, warehouse, request, kind):
    warehouse.sql("CREATE SCHEMA {s}")
    project.add_blocks(**(book := request.getfixturevalue(kind)).blocks)
    project.to_tab("FROM range(1000)", range="A:A")
    project.run()
    project.to_tab("FROM range(3)", range="B:B")
    project.run()
    project.to_tab("FROM range(3)", range="A:A")
    assert "from 1,000 rows to 3" in project.fail()
    assert len(book.rows("Report")) == 1001
    project.run("--full-refresh")
    project.run()
    assert len(book.rows("Report")) == 4


def test_min_rows_holds_for_a_load_but_not_when_nothing_is_new(project, warehouse):
    project.pipeline("append", checks={"min_rows": 2})
    project.land(a="1,a")
    assert "`min_rows: 2`: the load brings 1 row" in project.fail()
    project.land(b="2,b")
    assert [project.run().state for _ in range(2)] == ["loaded", "nothing-new"]
    project.pipeline("append", checks={"max_shrink": "5%"})
    assert "`mode: replace`" in project.fail(status=2)


def test_a_young_file_is_named_and_left_for_a_later_run(project, warehouse):
    project.pipeline("append", **source(min_age="1h"))
    project.land(a="1,a", b="2,12")
    os.utime("landing/a.csv", (0, 0))
    assert "`source.min_age` (1h): b.csv" in project.run().err
    project.land(b="2,1234")
    os.utime("landing/b.csv", (0, 0))
    project.run()
    assert warehouse.rows() == [(1, "a"), (2, "1234")]


def test_a_bucket_and_a_route_take_min_age_too(project, aws):
    bucket = aws.new_bucket()
    aws.s3.put_object(Bucket=bucket, Key="a.csv", Body=b"id,v\n1,a\n")
    project.add_blocks(aws=aws.credentials, landing={"type": "s3-bucket", "bucket_name": bucket, "credentials": "aws"})
    route = {
        "match": "",
        "columns": ID_AND_TEXT,
        "destination": {"database": "warehouse", "table": "a.b", "mode": "append"},
    }
    for age, state in {"1h": "nothing-new", "0s": "loaded"}.items():
        project.pipeline(flow="route-files", routes=[route], columns=None, destination=None, **source(min_age=age))
        assert project.run().state == state


@pytest.mark.parametrize("writes", [2, 40])
def test_a_replace_waits_for_a_young_file_but_not_for_ever(project, warehouse, writes):
    project.pipeline(**source(min_age="1s"))
    project.land(a="0,a")
    ended = threading.Event()

    def upload():
        for count in range(1, writes + 1):
            project.land(a=rows(count))
            if ended.wait(0.4):
                return

    (thread := threading.Thread(target=upload)).start()
    try:
        if writes == 2:
            assert project.run().counts[1] == 2
        else:
            assert "a.csv kept changing" in project.fail()
    finally:
        ended.set()
        thread.join()


def test_a_file_dated_in_the_future_is_not_young_for_ever(project):
    project.pipeline(**source(min_age="1s"))
    project.land(a="1,a")
    os.utime("landing/a.csv", (time.time() + 9999,) * 2)
    assert project.run().state == "loaded"


def test_a_file_of_no_bytes_is_never_recorded(project, warehouse):
    project.pipeline("append")
    project.land(a="1,a")
    project.write("landing/b.csv", "")
    assert "no bytes: b.csv" in project.run().err
    project.land(b="2,b")
    project.run()
    project.pipeline()
    project.write("landing/b.csv", "")
    assert "b.csv has no bytes now" in project.fail()
    assert len(warehouse.rows()) == 2
    (project.folder / "landing/b.csv").unlink()
    project.write("landing/_SUCCESS", "")
    assert [project.run().state for _ in range(2)] == ["loaded", "nothing-new"]


@pytest.mark.parametrize(
    "copy",
    [
        "done/a.csv",
        "a (1).csv",
        "a - Copy.csv",
        "a copy 2.csv",
        "Copy of a.csv",
        "a.csv.bak",
        "a_1.csv",
        "a 2.csv",
        "a_backup.csv",
    ],
)
@pytest.mark.parametrize(("mode", "loaded_first"), [("append", True), ("append", False), ("replace", True)])
@pytest.mark.heavy
def test_a_copy_is_refused_by_both_names(project, copy, mode, loaded_first):
    project.pipeline(mode)
    project.land(a="1,a")
    if loaded_first:
        project.run()
    project.write(f"landing/{copy}", "id,v\n1,a\n")
    assert f"{copy} repeats a.csv" in project.fail()


@pytest.mark.parametrize(("choice", "count"), [("skip", 1), ("append", 2)])
def test_on_duplicate_says_what_becomes_of_a_moved_file(project, warehouse, choice, count):
    project.pipeline("append", **source(on_duplicate=choice))
    project.land(a="1,a")
    project.run()
    os.renames("landing/a.csv", "landing/done/a.csv")
    project.run()
    assert (project.run().state, len(warehouse.rows())) == ("nothing-new", count)
    if choice == "skip":
        shutil.copy("landing/done/a.csv", "landing/done/a (1).csv")
        assert project.run("--full-refresh").counts[1] == 1


def test_what_is_no_copy_loads(project, warehouse):
    project.pipeline("append", **source(path="{date:%d}/"))
    project.land(**{"05/a": "1,a", "05/b": "1,a", "05/x/a": "2,a", "05/none": "", "05/x/none": "", "06/a": "1,a"})
    project.run("--date", "2026-01-05")
    project.run("--date", "2026-01-06")
    assert len(warehouse.rows()) == 4


def test_a_moved_file_does_not_undo_a_later_merge(project, warehouse):
    project.pipeline("merge", {"key": "id"})
    for name, value in {"1/a": "old", "2/a": "old", "3/b": "new"}.items():
        project.land(**{name: f"1,{value}"})
        project.run()
    os.renames("landing/1/a.csv", "landing/done/a.csv")
    assert "bring old values back" in project.fail()
    project.pipeline("merge", {"key": "id"}, **source(on_duplicate="skip"))
    project.run()
    project.run("--full-refresh")
    assert warehouse.rows() == [(1, "new")]


def test_numbered_parts_may_be_identical(project, warehouse):
    project.pipeline("append")
    for name in ("part_1", "part_2"):
        project.land(**{name: "1,a"})
        project.run()
    assert len(warehouse.rows()) == 2


def move(old, new):
    Path("landing", new).parent.mkdir(parents=True, exist_ok=True)
    Path("landing", old).replace(f"landing/{new}")


@pytest.mark.destinations
def test_a_name_that_is_reused_and_archived_loads_each_content_once(project, warehouse):
    project.pipeline("append", **source(on_changed="append", on_duplicate="skip"))
    for row in ("1,mon", "2,tue"):
        project.land(a=row)
        project.run()
        move("a.csv", "done/a.csv")
        assert "done/a.csv repeats a.csv" in project.run().err
    project.land(**{"done/a": "1,mon", "old/a": "1,mon"})
    assert "Skipped 2" in project.run().err
    assert "Skipped" not in project.run().err
    assert warehouse.rows() == [(1, "mon"), (2, "tue")]


def test_earlier_content_that_comes_back_is_refused_until_it_is_called_new(project, warehouse):
    project.pipeline("append", **source(on_changed="append"))
    for row in ("1,mon", "2,tue"):
        project.land(a=row)
        project.run()
    project.land(**{"done/a": "1,mon"})
    assert "really a new delivery, set `source.on_duplicate: append`" in project.fail()
    assert len(warehouse.rows()) == 2
    project.pipeline("append", **source(on_changed="append", on_duplicate="append"))
    assert project.run().counts[1] == 1


@pytest.mark.parametrize("choice", ["fail", "skip", "append"])
@pytest.mark.parametrize("moved", ["done/a.csv", "sent/a.csv", "copy of a.csv"])
@pytest.mark.heavy
def test_a_full_refresh_merges_a_moved_file_in_its_old_place(project, warehouse, choice, moved):
    project.pipeline("merge", {"key": "id"}, **source(on_duplicate=choice))
    project.land(a="1,old")
    project.run()
    move("a.csv", moved)
    project.run()
    project.land(b="1,new")
    project.run()
    for _ in range(2):
        project.run("--full-refresh")
        assert warehouse.rows() == [(1, "new")]


@pytest.mark.destinations
@pytest.mark.parametrize("is_seen", [True, False])
def test_a_file_that_was_moved_after_a_later_merge_keeps_its_place_too(project, warehouse, is_seen):
    project.pipeline("merge", {"key": "id"}, **source(on_duplicate="skip"))
    project.land(a="1,old", b="1,new")
    project.run()
    move("a.csv", "done/a.csv")
    if is_seen:
        project.run()
    for _ in range(2):
        project.run("--full-refresh")
        assert warehouse.rows() == [(1, "new")]


def test_a_full_refresh_puts_a_late_file_in_name_order(project, warehouse):
    project.pipeline("merge", {"key": "id"})
    for name, value in {"02/a": "new", "01/a": "old"}.items():
        project.land(**{name: f"1,{value}"})
        project.run()
    project.run("--full-refresh")
    assert warehouse.rows() == [(1, "new")]


@pytest.mark.parametrize("shops", [("shop1", "shop2"), ("leeds", "york")])
def test_a_replace_loads_identical_files_from_folders_side_by_side(project, warehouse, shops):
    project.pipeline()
    project.land(**{f"{shop}/sales": "1,a" for shop in shops})
    assert f"{shops[1]}/sales.csv equals {shops[0]}/sales.csv" in project.run().err
    project.land(**{"done/sales": "1,a"})
    assert "done/sales.csv repeats" in project.fail()
    assert len(warehouse.rows()) == 2


@pytest.mark.parametrize(
    ("choice", "name", "archive"),
    [
        ("fail", "0{}/status", None),
        ("fail", "status", None),
        ("skip", "0{}/status", None),
        ("skip", "0{}/status", "done"),
        ("skip", "status", "sent"),
    ],
)
@pytest.mark.heavy
def test_a_merged_snapshot_may_go_back_to_an_earlier_state(project, warehouse, choice, name, archive):
    project.pipeline("merge", {"key": "id"}, **source(on_duplicate=choice))
    for day, state in enumerate(["open", "closed", "open", "closed", "open"]):
        project.land(**{(key := name.format(day)): f"1,{state}"})
        project.run()
        if archive:
            move(f"{key}.csv", f"{archive}/{key}.csv")
            assert project.run().state == "nothing-new"
        assert warehouse.rows() == [(1, state)]
    if name != "status":
        project.run("--full-refresh")
        assert warehouse.rows() == [(1, "open")]


@pytest.mark.parametrize("blank", [gzip.compress(b""), b"\xef\xbb\xbf", b"\r\n"], ids=["gzip", "bom", "line"])
@pytest.mark.parametrize("mode", ["append", "replace"])
def test_a_file_without_even_a_header_counts_as_empty(project, warehouse, blank, mode):
    project.pipeline(mode)
    project.land(a="1,a")
    project.write("landing/b.csv", blank)
    assert "blank or have no bytes: b.csv" in project.run().err
    project.land(b="2,b")
    project.run()
    project.write("landing/b.csv", blank)
    assert "b.csv has no bytes now, or not even a header" in project.fail() if mode == "replace" else project.run()
    assert len(warehouse.rows()) == 2
    Path("landing/b.csv").unlink()
    project.run()


def test_a_header_that_shares_no_column_with_the_table_is_refused(project, warehouse):
    project.pipeline("append", {"new_columns": "add"}, columns=None)
    project.land(a="1,a")
    project.run()
    project.write("landing/b.csv", "404 Not Found\n")
    assert "b.csv, line 1: the header shares no column" in project.fail()
    assert warehouse.rows() == [("1", "a")]
    project.write("landing/b.csv", "w\nx\n")
    project.pipeline("append", {"new_columns": "add"}, columns=[{"name": "w", "type": "string"}])
    assert project.run().counts[1] == 1


def test_slack_hears_how_many_rows_were_rejected(project, slack):
    project.pipeline("append", alert="alerts", format={"max_bad_rows": 5})
    project.land(a="1,a\nPRIVATE,b\nPRIVATE,c")
    project.run()
    project.land(b="2,b")
    project.run()
    (text,) = slack.texts
    assert "rejected 2 rows" in text and "PRIVATE" not in text
