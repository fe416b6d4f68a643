"""What a function yields arrives unchanged, or is refused by row and column, wherever the chunks end."""

import datetime as dt
import enum
import json
import random
import uuid
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from towpath.config.filters import Filter
from towpath.config.reading import Column, Format
from towpath.errors import DataError
from towpath.formats.layout import Reading
from towpath.formats.parser import Parser
from towpath.sources.records.reader import SpoolReader
from towpath.sources.records.spool import Spool
from towpath.values.types import type_name

DAY, NAIVE = dt.date(2026, 1, 5), dt.datetime(2026, 1, 5, 9, 30, 0, 1)
AWARE = dt.datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))
IN_UTC = AWARE.astimezone(dt.UTC)


@pytest.fixture
def load(request):
    """Return the table and the rejects. A chunk ends after each item whose position is in `cuts`."""

    def load(items, cuts=(), columns=(), filters=(), holds_nul=True, **format):
        columns, filters = [Column(**each) for each in columns], [Filter(**each) for each in filters]
        reading = Reading(Format(type="jsonl", **format), columns, filters, holds_nul=holds_nul)
        spool = Spool("f", reading)
        request.addfinalizer(spool.close)
        for at, item in enumerate(items):
            spool.add(item)
            if at in cuts:
                spool.flush()
        spool.flush()
        batches = list(Parser(reading).batches_of("f", SpoolReader(spool, reading)))
        load.notes = batches[-1].notes
        return pa.concat_tables(each.rows for each in batches), batches[-1].rejects

    return load


def under_v(values):
    return [{"id": at, "v": value} for at, value in enumerate(values)]


@pytest.mark.parametrize(
    ("values", "type", "expected"),
    [
        ([1, 2.5], "float", None),
        ([0.5, 2**53], "float", None),
        ([2**53 + 1, None], "integer", None),
        ([0, 2**64, -(10**37)], "decimal(38,0)", None),
        ([Decimal("1.5"), Decimal("1E+3"), 7], "decimal(38,9)", None),
        ([Decimal("1.5"), Decimal("1E-12")], "decimal(38,12)", None),
        ([Decimal("1.5"), 10**35], "decimal(38,2)", None),
        ([None, None, DAY], "date", None),
        ([NAIVE, pd.NaT, pd.Timestamp(NAIVE)], "datetime", [NAIVE, None, NAIVE]),
        ([np.datetime64(NAIVE, "ns")], "datetime", [NAIVE]),
        ([AWARE, pd.Timestamp(IN_UTC)], "timestamp", [IN_UTC, IN_UTC]),
        ([dt.time(0), None], "time", None),
        ([b"\xff", bytearray(b"a")], "bytes", None),
        ([np.int32(1), enum.IntEnum("E", "a b").b], "integer", [1, 2]),
        (["", uuid.UUID(int=0)], "string", ["", str(uuid.UUID(int=0))]),
        ([[2**70, None], {"a": (DAY, Decimal("1.50"))}], "json", [f"[{2**70},null]", '{"a":["2026-01-05","1.50"]}']),
    ],
)
@pytest.mark.parametrize("cuts", [(), range(9)], ids=["together", "apart"])
def test_values_take_the_type_that_holds_them_all(load, values, type, expected, cuts):
    rows, _ = load(under_v(values), cuts)
    assert (type_name(rows["v"].type), rows["v"].to_pylist()) == (type, expected or values)


@pytest.mark.parametrize(
    "values",
    [
        [0.5, 2**53 + 1],
        [1, 10**38],
        [0.5, Decimal("0.5")],
        [Decimal(1), Decimal("NaN")],
        [Decimal(1), Decimal.from_float(0.1)],
        [True, 1],
        [1, True],
        [1, "1"],
        ["a", b"a"],
        ["a", "\ud800"],
        [DAY, NAIVE],
        [NAIVE, AWARE],
        [AWARE, NAIVE],
        [dt.time(1), dt.time(1, tzinfo=dt.UTC)],
        [[1], "a"],
        [[1], [float("nan")]],
        [[1], {1: "a", "1": "b"}],
        [1, {1}],
        [1, np.timedelta64(1, "ns")],
    ],
)
@pytest.mark.parametrize("cuts", [(), range(9)], ids=["together", "apart"])
def test_a_value_that_would_be_bent_is_refused(load, values, cuts):
    with pytest.raises(DataError, match=r"^f, row 2, column `v`: "):
        load(under_v(values), cuts)


@pytest.mark.parametrize("declared", [None, "string", "integer", "float", "decimal(20,2)", "timestamp", "json"])
def test_the_result_does_not_depend_on_where_chunks_end(load, declared):
    chance = random.Random(declared)
    pool = [None, 1, 2**53 + 1, 2**70, 0.5, 2.0, True, "7", "x", Decimal("1.125"), DAY, NAIVE, AWARE, [1], b"\xff"]
    columns = [{"name": "id", "type": "integer"}, {"name": "v", "type": declared}] if declared else []
    for _ in range(6):
        items = under_v([None, *chance.choices(chance.sample(pool, 3), k=7)])
        results = [load(items, cuts, columns, max_bad_rows=9) for cuts in ((), range(8), chance.sample(range(8), 2))]
        first, *others = [(rows, [(each.line, each.cause) for each in rejects]) for rows, rejects in results]
        assert others == [first] * 2
        assert len(first[0]) + len(first[1]) == len(items)


def test_a_row_may_be_changed_after_it_is_yielded_and_keys_may_come_late(load):
    def items():
        row = {"tags": []}
        for number in range(3):
            row["tags"].append(number)
            yield row
            row["late"] = number

    assert load(items(), [0])[0].to_pydict() == {"tags": ["[0]", "[0,1]", "[0,1,2]"], "late": [None, 0, 1]}


def test_frames_arrow_batches_and_dicts_share_their_columns(load):
    numbers = np.array([2, 3])
    frame = pd.DataFrame({"v": [2**53, np.nan], "o": [DAY, None]}, index=pd.Index([0, 1], name="id"))

    def items():
        yield frame
        yield pa.record_batch({"ID": numbers, "v": pa.array([1, 2], pa.int8()), "none": pa.nulls(2, pa.bool_())})
        numbers[:] = 0
        yield {"id": 4, "v": 0.5}

    rows, _ = load(items())
    assert rows.select(["id", "v"]).to_pydict() == {"id": [0, 1, 2, 3, 4], "v": [2**53, None, 1, 2, 0.5]}
    assert list(map(type_name, rows.schema.types)) == ["integer", "float", "date", "boolean"]
    assert "no row has a value for `none`" in load.notes[0]
    with pytest.raises(DataError, match="row 2, column `o`"):
        load([pd.DataFrame({"o": [DAY, NAIVE]})])


def test_declared_columns_work_as_for_json_files(load):
    columns = [
        {"name": "day", "type": "date", "format": "%d/%m/%Y", "from": "Date"},
        {"name": "extra", "type": "json", "optional": True},
        {"name": "email", "type": "string"},
    ]
    items = [
        {"date": "05/01/2026", "extra": "1", "email": 1, "other": object()},
        {"date": DAY, "email": "-"},
        {"date": "soon", "email": "a@private", "other": "undeclared"},
        {"date": DAY, "DATE": DAY},
        {"date": DAY, "extra": ["\0"], "email": "a@private"},
        {"error": "none of the keys"},
    ]
    hashed = [{"hash": {"columns": "email", "key": "key"}}]
    rows, rejects = load(items, (), columns, hashed, holds_nul=False, max_bad_rows=4, null_values="-")
    assert rows.to_pydict() == {"day": [DAY, DAY], "extra": ['"1"', None], "email": ["1", None]}
    assert [(each.line, each.column) for each in rejects] == [(3, "day"), (4, "day"), (5, "extra"), (6, None)]
    assert json.loads(rejects[0].content) == {"day": "soon", "extra": None}
    assert "private" not in str([each.content for each in rejects])
    with pytest.raises(DataError, match="no row has the key `email`, and every row has an undeclared key"):
        load([{"date": DAY, "mail": "a"}], (), columns)


@pytest.mark.parametrize(("item", "problem"), [(None, "type NoneType in place of row 2"), ({1: 2}, "row 2: a key")])
def test_what_is_no_row_is_refused(load, item, problem):
    with pytest.raises(DataError, match=problem):
        load([{"a": 1}, item])
