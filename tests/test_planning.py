"""Which files a run takes."""

import datetime as dt
import os

import pytest

from towpath.config.files import read_pipeline
from towpath.sources.files import bundles as planning


@pytest.mark.parametrize(
    ("path", "ids"),
    [
        ("", [1, 2, 3, 4]),
        ("in/", [1, 2, 3]),
        ("in/a", [1]),
        ("in/*.csv", [1, 2]),
        ("**/[!a].csv", [2, 3]),
        ("i?/s*/", [3]),
    ],
)
def test_a_path_is_a_prefix_or_a_glob_and_passes_over_clutter(project, warehouse, path, ids):
    project.pipeline(source={"store": "landing", "path": path})
    project.land(**{"in/a": "1,", "in/b": "2,", "in/sub/c": "3,", "inbox": "4,", "in/.b": "x", "in/~$b": "x"})
    project.run()
    assert warehouse.rows("id") == [(id,) for id in ids]


def test_nothing_is_loaded_before_the_marker(project, warehouse):
    project.pipeline(source={"store": "landing", "path": "in/", "wait_for": "DONE"})
    project.land(**{"in/a": "1,a"})
    assert project.run().state == "nothing-new"
    project.write("landing/in/DONE", "1 row\n")
    project.run()
    assert warehouse.rows() == [(1, "a")]


@pytest.mark.parametrize(("choice", "rows"), [("skip", [(1, "a")]), ("append", [(1, "a"), (2, "b")])])
def test_a_changed_file_is_appended_only_on_request(project, warehouse, choice, rows):
    project.pipeline("append")
    project.land(a="1,a")
    project.run()
    project.land(a="2,b")
    assert "a.csv changed" in project.fail()
    project.pipeline("append", source={"store": "landing", "on_changed": choice})
    project.run()
    assert project.run().state == "nothing-new"
    assert warehouse.rows() == rows


def test_a_file_that_changes_back_is_merged_again(project, warehouse):
    project.pipeline("merge", {"key": "id"})
    for value in "aba":
        project.land(a=f"1,{value}")
        assert project.run().state == "loaded"
    assert warehouse.rows() == [(1, "a")]
    assert "earlier contents of a.csv" in project.fail("--full-refresh")


def test_a_rewritten_file_is_read_once_to_see_that_it_is_the_same(project, warehouse):
    project.pipeline("append")
    project.land(a="1,a")
    project.run()
    project.land(a="1,a")
    assert [project.run().state for _ in range(2)] == ["nothing-new"] * 2
    assert warehouse.state("objects", "version") == [(1,), (1,)]


def test_the_record_outlives_names_and_moves_but_tells_sources_apart(project, warehouse):
    project.pipeline("append")
    project.land(a="1,a")
    project.run()
    (project.folder / "landing").rename(project.folder / "moved")
    project.add_blocks(first={"type": "local-file-system", "basepath": "moved"})
    project.pipeline("append", name="renamed", source={"store": "first"})
    assert project.towpath("run", "renamed", "--blocks", "blocks.yaml", "--json").state == "nothing-new"
    project.write("other/a.csv", "id,v\n2,b\n")
    project.add_blocks(second={"type": "local-file-system", "basepath": "other"})
    project.pipeline("append", source={"store": "second"})
    project.run()
    assert warehouse.rows() == [(1, "a"), (2, "b")]
    assert "a.csv" in project.fail("--full-refresh")


def test_full_refresh_refuses_to_lose_rows(project, warehouse):
    warehouse.create("id BIGINT, v VARCHAR")
    warehouse.sql("INSERT INTO {s}.t VALUES (0, 'older')")
    project.pipeline("append")
    project.land(a="1,a", b="2,b")
    assert "in the table now" in project.fail("--full-refresh")
    project.run()
    (project.folder / "landing/a.csv").unlink()
    said = project.fail("--full-refresh")
    assert "a.csv" in said and "before its first load" in said
    assert len(warehouse.rows()) == 3


def test_replace_refills_a_table_that_someone_emptied(project, warehouse):
    project.pipeline()
    project.land(a="1,a")
    project.run()
    warehouse.sql("DELETE FROM {s}.t")
    project.run()
    assert warehouse.rows() == [(1, "a")]


def test_a_fault_in_a_late_bundle_publishes_nothing(project, warehouse, monkeypatch):
    monkeypatch.setattr(planning, "BUNDLE_OBJECTS", 2)
    project.pipeline("merge", {"key": "id"})
    project.land(**{f"f{at}": f"1,{at}" for at in range(7)}, g="2,\n,keyless")
    assert "g.csv, line 3, column `id`: the value is NULL" in project.fail()
    assert warehouse.columns() == []
    project.land(g="2,")
    assert project.run().counts == (8, 2, 0, 6)
    assert warehouse.rows() == [(1, "6"), (2, None)]


def test_a_scheduled_run_takes_its_own_date_and_yesterdays_late_files(project, warehouse, monkeypatch):
    from prefect.client.orchestration import get_client
    from prefect.flow_engine import run_flow
    from prefect.states import Scheduled

    from towpath.flows.load_files import load_files

    project.pipeline(
        "append", source={"store": "landing", "path": "{date:%m%d}"}, timezone="Asia/Tokyo", date_offset=-1
    )
    project.land(**{f"010{day}": f"{day}," for day in range(3, 8)})
    for file in (project.folder / "landing").iterdir():
        os.utime(file, (0, 0))
    project.land(**{"0105-young": "50,"})
    monkeypatch.setenv("TOWPATH_BLOCKS", "blocks.yaml")
    parameters = {"pipeline": read_pipeline(project.folder / "deployments/job.yaml")}
    due = Scheduled(scheduled_time=dt.datetime(2026, 1, 5, 16, tzinfo=dt.UTC))  # the 6th in Tokyo
    with get_client(sync_client=True) as client:
        flow_run = client.create_flow_run(load_files, parameters=load_files.serialize_parameters(parameters), state=due)
        original = type(client).read_flow_run
    # Only the server's scheduler can set this flag.
    monkeypatch.setattr(
        type(client), "read_flow_run", lambda *a: original(*a).model_copy(update={"auto_scheduled": True})
    )
    run_flow(load_files, flow_run.model_copy(update={"auto_scheduled": True}), parameters)
    assert warehouse.rows("id") == [(4,), (5,)]


def test_full_refresh_refuses_to_lose_rows_that_were_added_by_hand(project, warehouse):
    project.pipeline("append")
    project.land(a="1,a")
    project.run()
    warehouse.sql("INSERT INTO {s}.t VALUES (2, 'typed in')")
    assert "1 row that no load wrote" in project.fail("--full-refresh")


def test_a_file_that_changed_in_a_moved_folder_is_not_appended_again(project):
    project.pipeline("append")
    project.land(a="1,a")
    project.run()
    project.land(a="1,a\n2,b")
    (project.folder / "landing").rename(project.folder / "moved")
    project.add_blocks(landing={"type": "local-file-system", "basepath": "moved"})
    assert "a.csv changed" in project.fail()


def test_links_and_unfinished_copies_double_no_rows(project, warehouse):
    project.pipeline("append")
    project.land(**{"day1/a": "1,a"})
    project.write("landing/day1/a.csv.part", "id,v\n1,a\n")
    project.write("elsewhere/b.csv", "id,v\n2,b\n")
    for name, target in {"latest": "day1", "loop": "..", "b.csv": "../elsewhere/b.csv"}.items():
        (project.folder / "landing" / name).symlink_to(target)
    project.run()
    assert warehouse.rows() == [(1, "a"), (2, "b")]


def test_a_bad_glob_and_a_bad_file_name_are_named(project):
    project.pipeline(source={"store": "landing", "path": "[z-a]"})
    assert "not a glob" in project.fail(status=2)
    project.pipeline()
    project.land(**{"caf\udce9": "1,a"})
    assert "is not UTF-8" in project.fail()
