"""JSON Lines, Parquet and xlsx."""

import datetime as dt
import gzip
import io
import json
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from support.reading import parts_of, rows_of
from towpath.errors import DataError


def parquet_of(**columns):
    parquet.write_table(pa.table(columns), buffer := io.BytesIO())
    return buffer.getvalue()


def workbook_of(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def test_jsonl_keeps_numbers_and_documents_as_written(tmp_path):
    text = '{"N": 12345678901234567.89, "v": 1.50, "j": {"a": [1.0]}}\r\n\n'
    text += '{"n": "1", "v": "a\\n\\u00e9", "j": "x", "z": 1}\n{"n": null}'
    columns = {"n": "decimal(20,2)", "v": "string", "j": "json"}
    assert rows_of(tmp_path, text, columns, type="jsonl") == [
        (Decimal("12345678901234567.89"), "1.50", '{"a": [1.0]}'),
        (1, "a\né", '"x"'),
        (None, None, None),
    ]
    assert parts_of(tmp_path, text, columns, type="jsonl")[0].ignored == ["z"]


def test_jsonl_without_columns_loads_every_key(tmp_path):
    assert rows_of(tmp_path, '{"a": 1}\n{"b": [true]}\n', {}, type="jsonl") == [("1", None), (None, "[true]")]


@pytest.mark.parametrize("key", ["late", 'a"b', "é"])
def test_jsonl_finds_a_key_that_comes_late_or_is_escaped(tmp_path, key):
    last = json.dumps({key: 2}) + "\n"
    assert rows_of(tmp_path, '{"a": 1}\n' * 300 + last, {}, type="jsonl") == [("1", None)] * 300 + [(None, "2")]
    assert rows_of(tmp_path, last * 2, {}, type="jsonl") == [("2",)] * 2


def test_jsonl_bad_lines_are_numbered(tmp_path):
    text = '{"id": 1}\n\n{"id": \n[1]\n{"id": 1.5}\n' + '{"id": ' + "[" * 100_000 + "]" * 100_000 + "}\n"
    (part,) = parts_of(tmp_path, text, type="jsonl", max_bad_rows=9)
    assert (len(part.rows), [reject.line for reject in part.rejects]) == (1, [3, 4, 5, 6])


def test_parquet_keeps_its_own_types(tmp_path):
    content = parquet_of(
        small=pa.array([1], pa.int8()),
        huge=pa.array([2**64 - 1], pa.uint64()),
        single=pa.array([0.1], pa.float32()),
        seen=pa.array([1_999], pa.timestamp("ns", "Asia/Tokyo")),
        tag=pa.array(["a"]).dictionary_encode(),
        nested=[{"a": [1]}],
    )
    seen = dt.datetime(1970, 1, 1, 0, 0, 0, 1, dt.UTC)
    assert rows_of(tmp_path, gzip.compress(content), {}, type="parquet") == [
        (1, 2**64 - 1, 0.1, seen, "a", '{"a":[1]}')
    ]


def test_parquet_is_converted_exactly_or_refused(tmp_path):
    assert rows_of(tmp_path, parquet_of(V=[7], ID=["1"]), type="parquet") == [(1, "7")]
    with pytest.raises(DataError, match="row 2, column `id`"):
        rows_of(tmp_path, parquet_of(id=[1.0, 1.5], v=["a", "b"]), type="parquet")


def test_xlsx_as_people_keep_it(tmp_path):
    rows = [["Targets"], [], ["Store", " Day", "SUM"], ["0070", dt.date(2026, 1, 5), 0.1 + 0.2], [], [71, "06/01/2026"]]
    columns = {"store": "string", "day": {"type": "date", "format": "%d/%m/%Y"}, "sum": "decimal(9,2)"}
    assert rows_of(tmp_path, workbook_of(Notes=[["hello"]], Data=rows), columns, type="xlsx") == [
        ("0070", dt.date(2026, 1, 5), Decimal("0.3")),
        ("71", dt.date(2026, 1, 6), None),
    ]


@pytest.mark.parametrize(
    ("content", "type", "words"),
    [
        (workbook_of(A=[["id", "v"], [1, "a"], ["x", "b"]]), "xlsx", "cell A3, column `id`"),
        (workbook_of(A=[["id", "v"], [1, "#N/A"]]), "xlsx", "cell B2, column `v`: the cell shows #N/A"),
        (workbook_of(A=[["id", "v"], [1, "=A2*2"]]), "xlsx", "cell B2, column `v`: the cell shows a formula"),
        (workbook_of(A=[["id", "v", "V"]]), "xlsx", "B1 and C1"),
        (workbook_of(A=[["id", "v"]], B=[["id", "v"]]), "xlsx", "format.sheet"),
        (workbook_of(A=[["id", "v"]]), "csv", "format.type: xlsx"),
        (parquet_of(id=[1]), "csv", "format.type: parquet"),
        (parquet_of(id=[1]), "parquet", "the column v"),
        (b"id,v\n", "parquet", "not a whole Parquet file"),
        (b"id,v\n", "xlsx", "not a whole xlsx"),
        (b'{"other": 1}\n', "jsonl", r"none of the declared keys \(id, v\)"),
        (b'{"id": 1}\n{"v": "\xff"}\n', "jsonl", "line 2: is not utf-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named(tmp_path, content, type, words):
    with pytest.raises(DataError, match=words):
        rows_of(tmp_path, content, type=type)


@pytest.mark.parametrize(
    ("content", "type", "words"),
    [
        ("title,\n1,a\nid,v\n2,b\n", "csv", "line 2: this looks like a row"),
        ('{"id": 1}\n{"other": 2}\n', "jsonl", "line 2: the object has none of the declared keys"),
        ('{"I_D": 1, "v": "a"}\n', "jsonl", "has no key `id`, but has `I_D`"),
    ],
)
def test_rows_neither_vanish_nor_load_empty(tmp_path, content, type, words):
    with pytest.raises(DataError, match=words):
        rows_of(tmp_path, content, type=type)
