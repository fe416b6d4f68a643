"""The writers and the Source interface, without files or queries."""

import datetime as dt
import random

import pytest
from prefect import flow

from towpath.blocks.resolve import adapter
from towpath.config.load_files import LoadFiles
from towpath.core.connector import Adapters
from towpath.core.state import Checkpoint, Loaded, Plan, RunInfo
from towpath.errors import CheckError, DataError
from towpath.flows.load_files import load_from
from towpath.sources.base import Source
from towpath.testing.scratch_table import ScratchTable, batch_of


@pytest.fixture
def table(project, warehouse, monkeypatch):
    monkeypatch.setenv("TOWPATH_BLOCKS", "blocks.yaml")
    return ScratchTable(warehouse.table, adapter("destination", "warehouse"), None)


@pytest.mark.destinations("duckdb", "postgres")
def test_random_changes_merge_as_they_would_into_a_dict(table):
    chance, expected = random.Random(14), {}
    for load in range(12):
        batches = []
        for number in range(chance.randint(1, 4)):
            rows = dict.fromkeys(chance.sample(range(12), chance.randint(1, 5)), f"{load}.{number}")
            if deleted := bool(expected) and chance.random() < 0.4:
                expected = {key: value for key, value in expected.items() if key not in rows}
            else:
                expected |= rows
            batches.append(batch_of(rows, 10 * number, deleted=deleted))
        table.load(*batches, mode="merge", key="id")
        assert table.rows() == sorted(expected.items())


def test_only_a_merge_takes_deletions(table):
    with pytest.raises(DataError, match="needs a table with `mode: merge`"):
        table.load(batch_of({1: None}, deleted=True))


class Log(Source):
    """A list of changes, of which the load state knows how many were applied."""

    def __init__(self, pipeline, changes, acknowledged):
        super().__init__(pipeline, RunInfo("log", str(len(changes)), dt.date.min), Adapters(adapter))
        self.changes, self.acknowledged = changes, acknowledged

    def plan(self):
        state = self.destination.state()
        return Plan(state, range(int(state.objects["log:"].stamp) if state.objects else 0, len(self.changes)))

    def parse(self, data):
        rows, deleted = self.changes[data]
        yield batch_of(rows, 10 * data, deleted=deleted)

    def checkpoint(self, writer):
        return Checkpoint([Loaded("log:", "the log", stamp=str(len(self.changes)))])

    def acknowledge(self, checkpoint):
        self.acknowledged.append(checkpoint.loaded[0].stamp)

    def sample(self):
        yield from ()


def test_a_new_source_is_acknowledged_only_once_its_checkpoint_has_committed(table):
    steps = {"filters": [{"where": "v <> 'skip'"}], "checks": {"row_conditions": "id < 9"}}
    destination = {"database": "warehouse", "table": table.name, "mode": "merge", "key": "id"}
    pipeline = LoadFiles(name="log", source={"store": "landing"}, destination=destination, **steps)
    changes, acknowledged = [({1: "a", 2: "b", 3: "skip"}, False)], []

    @flow
    def follow():
        source = Log(pipeline, changes, acknowledged)
        return load_from(source, source.plan())

    follow()
    changes += [({1: None}, True), ({9: "bad"}, False)]
    with pytest.raises(CheckError):
        follow()
    assert (table.rows(), acknowledged) == ([(1, "a"), (2, "b")], ["1"])
    changes.append(({9: None}, True))
    assert "marked 2 rows as deleted" in str(follow())
    assert (table.rows(), acknowledged) == ([(2, "b")], ["1", "4"])
