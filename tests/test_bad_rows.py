"""What makes a row bad whatever the format, and how many a run may have."""

import datetime as dt
import json

import pytest

from support.project import ID_AND_TEXT
from support.reading import parquet_of, refusal, rejected_lines, rows_of, workbook_of
from towpath.config.files import read_pipeline
from towpath.core.state import Checkpoint
from towpath.errors import DataError

GOOD = "1,a\n" * 98


@pytest.mark.parametrize(
    ("content", "type", "line"),
    [
        ("id,v\n1,a\n2,b\0c\n", "csv", 3),
        ('{"id": 1, "v": "a"}\n{"id": 2, "v": "b\\u0000c"}\n', "jsonl", 2),
        (parquet_of(id=[1, 2], v=["a", "b\0c"]), "parquet", 2),
        (workbook_of(A=[["id", "v"], [1, "a"], [2, "b_x0000_c"]]), "xlsx", 3),
    ],
)
def test_nul_is_bad_only_where_it_cannot_be_stored(tmp_path, content, type, line):
    assert rejected_lines(tmp_path, content, type=type, holds_nul=False) == [line]
    assert rows_of(tmp_path, content, type=type) == [(1, "a"), (2, "b\0c")]


@pytest.mark.destinations("postgres", "redshift")
def test_a_row_with_nul_is_kept_as_a_reject(project, warehouse):
    rows = [{"v": "a\0"}, {"j": {"a\0": 1}}, {"j": ["\\\0"]}, {"v": "\\u0000", "j": ["\\u0000"]}]
    project.write("landing/a.jsonl", "".join(json.dumps(row | {"id": at}) + "\n" for at, row in enumerate(rows, 1)))
    project.pipeline(columns=[*ID_AND_TEXT, {"name": "j", "type": "json"}], format={"type": "jsonl", "max_bad_rows": 3})
    assert project.run().counts == (4, 1, 3, 0)
    kept = warehouse.sql(f"SELECT line FROM _towpath.rejects WHERE destination LIKE '%{warehouse.schema}%' ORDER BY 1")
    assert kept == [(1,), (2,), (3,)]


@pytest.mark.destinations("postgres")
def test_a_filter_may_remove_nul(project, warehouse):
    project.land(a="1,a\0b")
    project.pipeline(filters=[{"add": {"v": "replace(v, chr(0), '')"}}])
    project.run()
    assert warehouse.rows() == [(1, "ab")]


def test_a_file_with_no_good_row_fails_whatever_is_allowed(tmp_path):
    for allowed in (1_000, "100%"):
        assert "no good row" in refusal(tmp_path, "id,v\nx,a\n1\n", max_bad_rows=allowed)
    assert rows_of(tmp_path, "id,v\n") == []


def test_a_share_is_of_all_the_rows_of_the_run(project, warehouse):
    project.land(a="x,a\n1,a", b=GOOD)
    project.pipeline(format={"max_bad_rows": "0.9%"})
    said = project.fail()
    assert "a.csv, line 2, column `id`" in said and "1 bad row in 100 is more than `format.max_bad_rows: 0.9%`" in said
    assert warehouse.columns() == []
    project.pipeline(format={"max_bad_rows": "1%"})
    assert project.towpath("preview", "job", "--blocks", "blocks.yaml").status == 0
    assert project.run().counts == (100, 99, 1, 0)


@pytest.mark.parametrize("limit", ["101%", "-1", "1.5", "1000001", "some"])
def test_a_limit_is_a_count_or_a_share(project, limit):
    project.pipeline(format={"max_bad_rows": limit})
    assert "or a share such as 1%" in project.towpath("check").err


def test_a_share_is_of_each_file_when_files_are_routed(project, warehouse):
    project.land(a="x,a\n1,a", b=GOOD + "1,a\nx,a")
    destination = {"database": "warehouse", "table": warehouse.table, "mode": "append"}
    pipeline = {"flow": "route-files", "source": {"store": "landing"}, "format": {"max_bad_rows": "2%"}}
    routes = [{"match": "csv", "columns": ID_AND_TEXT, "destination": destination}]
    project.write("deployments/job.yaml", json.dumps(pipeline | {"routes": routes}))
    assert "a.csv, line 2" in project.fail()
    assert len(warehouse.rows()) == 99


def test_shards_are_judged_together_and_their_notes_arrive(project, warehouse, monkeypatch):
    from towpath.blocks.resolve import adapter
    from towpath.core.connector import Adapters
    from towpath.core.state import RunInfo
    from towpath.flows.stage_shard import stage_shard
    from towpath.sources.files.source import FileSource
    from towpath.writing.shards import Sharing

    project.pipeline(shards=2, format={"type": "jsonl", "max_bad_rows": "1%"})
    project.write("landing/a.jsonl", '{"id": 1}\n' + "x" * 1_500)
    project.write("landing/b.jsonl", '{"id": 1, "v": 1}\n' * 98)
    monkeypatch.setenv("TOWPATH_BLOCKS", "blocks.yaml")
    pipeline = read_pipeline(project.folder / "deployments/job.yaml")
    job = FileSource(pipeline, RunInfo("job", "parent", dt.date.today()), Adapters(adapter))
    planned = job.plan()
    (sharing := Sharing(job.table, job.objects, 2)).hand_out()
    assert len(sharing.shares) == 2
    for share in sharing.shares:
        stage_shard(pipeline, job.run.date, share)
    with pytest.raises(DataError, match="1 bad row in 100"):
        list(sharing.gather("0.9%"))
    gathered = list(sharing.gather("1%"))
    with job.open_writer(planned) as writer:
        for batch, _ in gathered:
            writer.write(batch)
        assert "a.jsonl: no row has the key `v`" in str(writer.commit(Checkpoint()))
