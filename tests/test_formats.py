"""JSON Lines, Parquet and xlsx."""

import datetime as dt
import gzip
import json
import lzma
import tarfile
from decimal import Decimal

import pyarrow as pa
import pytest

from support.reading import ID_AND_TEXT, parquet_of, parts_of, refusal, rejected_lines, rows_of, workbook_of
from towpath.errors import DataError
from towpath.formats import streams

ID_AND_OPTIONAL_TEXT = {"id": "integer", "v": {"type": "string", "optional": True}}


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


def test_a_parquet_footer_that_says_no_rows_loses_none(tmp_path):
    content = parquet_of({"row_group_size": 2}, id=[1, 2, 3], v=["a", "b", "c"])
    count = b"\x16\x06\x19\x2c"  # in Thrift: num_rows is 3, and a list of two row groups follows
    assert content.count(count) == 1
    assert rows_of(tmp_path, content.replace(count, b"\x16\x00\x19\x2c"), type="parquet") == [
        (1, "a"),
        (2, "b"),
        (3, "c"),
    ]
    assert "states 4 rows, but 3" in refusal(tmp_path, content.replace(count, b"\x16\x08\x19\x2c"), type="parquet")


@pytest.mark.parametrize(("has_checksums", "damaged"), [(True, b"jello"), (False, b"\xffello")])
def test_damaged_parquet_is_refused(tmp_path, has_checksums, damaged):
    options = {"write_page_checksum": has_checksums, "compression": "none", "write_statistics": False}
    content = parquet_of(options, id=[1], v=["hello"])
    assert rows_of(tmp_path, content, type="parquet") == [(1, "hello")]
    assert "damaged in or after row 1" in refusal(tmp_path, content.replace(b"hello", damaged), type="parquet")


def test_int96_is_in_utc(tmp_path):
    moment = dt.datetime(2026, 1, 1, tzinfo=dt.UTC)
    content = parquet_of({"use_deprecated_int96_timestamps": True, "store_schema": False}, at=[moment])
    for columns in ({}, {"at": {"type": "timestamp", "timezone": "Asia/Tokyo"}}):
        assert rows_of(tmp_path, content, columns, type="parquet") == [(moment,)]
    assert rows_of(tmp_path, content, {"at": "datetime"}, type="parquet") == [(moment.replace(tzinfo=None),)]


@pytest.mark.parametrize(
    "values",
    [
        pa.array([0, 2**31 - 1], pa.date32()),
        pa.array([0, 2**62], pa.timestamp("us")),
        pa.array([0, 2**62], pa.timestamp("ms")),
    ],
)
def test_a_parquet_date_past_the_calendar_is_a_bad_row(tmp_path, values):
    assert rejected_lines(tmp_path, parquet_of(at=values), {}, type="parquet") == [2]


def test_null_values_count_in_a_parquet_dictionary(tmp_path):
    content = parquet_of(id=[1, 2], v=pa.array(["NA", "b"]).dictionary_encode())
    assert rows_of(tmp_path, content, type="parquet", null_values=["NA"]) == [(1, None), (2, "b")]


def test_parquet_names_with_dots_and_files_with_no_rows(tmp_path):
    content = parquet_of(**{"a": [{"b": 1}], "a.b": [2]})
    assert rows_of(tmp_path, content, {"a.b": "integer"}, type="parquet") == [(2,)]
    assert parts_of(tmp_path, parquet_of(a=pa.array([], pa.int8())), {}, type="parquet")[0].rows.column_names == ["a"]


@pytest.mark.parametrize(
    "line",
    [
        '{"id": 1, "id": 1}',
        '{"id": 1, "v": null, "v": "a:b"}',
        '{"id": 1, "\\u0069d": 2}',
        '{"id": 1, "ID": 2}',
        '{"id": 1, "x:y": 1, "x:y": 2}',
        '{"id": 1, "v": [{"a": 1, "b": {"c": 1, "c": 2}}]}',
    ],
)
@pytest.mark.parametrize("gap", ["", "\n"])
def test_a_repeated_json_key_is_a_bad_row(tmp_path, line, gap):
    good = '{"id": 5, "v": {"id": {"id": "1:2", "\\u003a": 3}}}\n' * 300
    columns = {"id": "integer", "v": "json"}
    assert rejected_lines(tmp_path, f"{good}{line}\n{gap}{good}", columns, type="jsonl") == [301]


def test_a_json_value_with_a_repeated_key_can_load_as_a_string(tmp_path):
    content = 'id;v\n1;{"a":1,"a":2}\n'
    assert "line 2, column `v`: an object in the value has one key twice" in refusal(tmp_path, content, {"v": "json"})
    assert rows_of(tmp_path, content) == [(1, '{"a":1,"a":2}')]


@pytest.mark.parametrize(
    "line", ['{"id": 1, "v": "\\ud800"}', '{"id": 1, "v": "\\x"}', '{"\\ud800": 1, "id": 1}', "{}"]
)
def test_json_that_holds_no_row_is_a_bad_one(tmp_path, line):
    assert rejected_lines(tmp_path, '{"id": 2}\n' + line, type="jsonl") == [2]


def test_json_keys_are_judged_over_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "BLOCK_BYTES", 64)
    renamed = '{"id": 1, "w": "a"}\n' * 50
    assert "no row has the key `v`, and every row has an undeclared key" in refusal(tmp_path, renamed, type="jsonl")
    assert rows_of(tmp_path, renamed, {"v": {"type": "string", "from": "w"}}, type="jsonl") == [("a",)] * 50
    assert parts_of(tmp_path, renamed, ID_AND_OPTIONAL_TEXT, type="jsonl")[-1].notes == []
    assert parts_of(tmp_path, renamed + '{"id": 2, "v": null}\n' + renamed, type="jsonl")[-1].notes == []
    (note,) = parts_of(tmp_path, renamed + '{"id": 2}\n' + renamed, type="jsonl")[-1].notes
    assert note.startswith("a.file: no row has the key `v`, so NULL was loaded")
    assert len(rejected_lines(tmp_path, '{"w": 1}\n' * 50 + '{"id": 1, "v": 2}\n', type="jsonl")) == 50
    assert len(rows_of(tmp_path, '{"id": 1, "_v": 1}\n' * 50 + '{"id": 1, "v": 2}\n', type="jsonl")) == 51


@pytest.mark.parametrize(
    ("content", "format"),
    [
        ("x;id\n0;1\n", {}),
        ("1\n", {"header": False}),
        ('{"id": 1}\n', {"type": "jsonl"}),
        (parquet_of(id=[1]), {"type": "parquet"}),
        (workbook_of(A=[["id"], [1]]), {"type": "xlsx"}),
    ],
)
def test_an_optional_column_is_null_where_a_file_lacks_it(tmp_path, content, format):
    assert rows_of(tmp_path, content, ID_AND_OPTIONAL_TEXT, **format) == [(1, None)]
    if format.get("header", True):
        assert rows_of(tmp_path, content, dict(reversed(ID_AND_OPTIONAL_TEXT.items())), **format) == [(None, 1)]
        (part,) = parts_of(tmp_path, content, ID_AND_OPTIONAL_TEXT, [{"drop": ["id"]}], **format)
        assert part.rows.to_pylist() == [{"v": None}]


def test_an_optional_column_is_not_lost_to_a_title_a_delimiter_or_a_spelling(tmp_path):
    assert rows_of(tmp_path, "ID\nid;v\n1;a\n", ID_AND_OPTIONAL_TEXT) == [(1, "a")]
    assert rows_of(tmp_path, "1;a\n", ID_AND_OPTIONAL_TEXT, header=False) == [(1, "a")]
    assert "has no column `v`, but has `_v`" in refusal(tmp_path, "id,_v\n1,a\n", ID_AND_OPTIONAL_TEXT)
    assert "no header with the column v" in refusal(tmp_path, "a,b\n1,2\n", {"v": ID_AND_OPTIONAL_TEXT["v"]})


@pytest.mark.parametrize("type", ["csv", "jsonl", "parquet", "xlsx"])
@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"\n<!DOCTYPE html>\n<html><body>502</body></html>\n", "an HTML page"),
        (b'<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code></Error>', "XML or HTML"),
        (b"<h1>Bad Gateway</h1>\n", "XML or HTML"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600), "(.xls)"),
        (b"-----BEGIN PGP MESSAGE-----\n\nhQEMA\n-----END PGP MESSAGE-----\n", "PGP"),
        (b"\x85\x01\x0c\x03" + bytes(range(256)), "PGP"),
        (b"\x8c\x0d\x04\x09\x03\x02" + bytes(range(256)), "PGP"),
        (lzma.compress(b"id,v\n"), "xz"),
        (gzip.compress(tarfile.TarInfo("a.csv").tobuf()), "a tar archive"),
        (gzip.compress(gzip.compress(b"id,v\n")), "compressed twice"),
    ],
)
def test_a_file_of_another_kind_is_named_for_what_it_is(tmp_path, content, words, type):
    for columns in ({}, ID_AND_TEXT):
        assert words in refusal(tmp_path, content, columns, type=type)
