import bz2
import csv
import gzip
import io
import random
import zipfile

import pyarrow as pa
import pytest

from support.reading import parts_of, refusal, rejected_lines, rows_of
from towpath.errors import DataError
from towpath.formats import streams

CLEAN = "id,v\n1,é\n2,b\n"
ROWS = [(1, "é"), (2, "b")]


def zipped(**members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return buffer.getvalue()


PACKED = {
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "zip": zipped(**{"a.csv": CLEAN, "__MACOSX/._a.csv": "x"}),
}


@pytest.mark.parametrize(
    ("content", "format"),
    [
        *((content, {}) for content in PACKED.values()),
        (gzip.compress(b"id,v\n1,\xc3") + gzip.compress(b"\xa9\n2,b"), {}),
        ('\ufeff"id","v"\r\n"1","é"\r\n"2","b"', {}),
        ("id,v\r1,é\r2,b\r", {}),
        (" V ;ID\né;1\n;\n;;;\n  \n\nb;2\n", {}),
        ("sep=|\nid|v\n1|é\n2|b\n", {}),
        ('Report on 5" disks, "draft\n\nid\tv\n1\té\n2\tb\n', {}),
        ("id,v,\n1,é,\n2,b,\n", {}),
        ("junk\n1;é\n2;b\n", {"header": False, "skip_lines": 1}),
        ('# it\'s "odd\nid,v\n1,é\n#,"\n2,b\n', {"comment": "#"}),
        ('id , v\n 1 , "é" \n2,\tb \n', {"trim": True}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(tmp_path, content, format):
    assert rows_of(tmp_path, content, **format) == ROWS


@pytest.mark.parametrize(
    ("field", "format", "value"),
    [
        ("", {}, None),
        ('""', {}, ""),
        ("", {"keep_empty": True}, ""),
        ("NULL", {}, "NULL"),
        ("NULL", {"null_values": ["NULL"]}, None),
        ('"NULL"', {"null_values": ["NULL"]}, "NULL"),
        (' " a " ', {"trim": True}, " a "),
        (" a  b ", {"trim": True}, "a  b"),
        ('5" disk', {}, '5" disk'),
        ('"a', {"quote": "none"}, '"a'),
        ("'a,''b'", {"quote": "'"}, "a,'b"),
        (r'"a\"b\\ \d"', {"escape": "\\"}, r'a"b\ \d'),
        (r"C:\tmp", {"escape": "\\"}, r"C:\tmp"),
        ('"a\n#b"', {"comment": "#"}, "a\n#b"),
    ],
)
def test_a_field(tmp_path, field, format, value):
    assert rows_of(tmp_path, f"id,v\n1,{field}\n2,b\n", **format) == [(1, value), (2, "b")]


def test_a_row_that_is_empty_only_where_it_is_read_is_still_a_row(tmp_path):
    assert rows_of(tmp_path, "id,v,other\n,,x\n,,\nNULL,,\n", null_values=["NULL"]) == [(None, None), (None, None)]


def test_without_columns_everything_is_text_and_the_delimiter_is_found(tmp_path):
    assert rows_of(tmp_path, "a;b;\n01;1,5;\n", {}) == [("01", "1,5")]


@pytest.mark.parametrize(
    ("content", "columns", "words"),
    [
        ('id,v\n1,"a\nb"\n\n\nx,c\n', None, "line 6, column `id`"),
        ("id,v\r\n1,a\r\n2\r\n", None, "line 3: the row has 1 field where 2 are"),
        ('id,v\n1,a\n2,"b\n3,c\n', None, "line 3: a quote is never closed"),
        ('id,v\n1,"a\n2,b\n3,"c"\n', None, "line 2: text follows a closing quote"),
        ("id,v\n1,a\n2,区\n".encode("cp932"), None, "line 3: is not utf-8 text"),
        (CLEAN.encode("utf-16"), None, "format.encoding"),
        ("id,w\n1,a\n", None, "no header with the column v"),
        ("id,v,V\n1,a,b\n", None, "`v` twice"),
        ("id,v\n1,a\nid,v\n2,b\n", {}, "line 3: the row repeats the header"),
        ("Sales,\nid,v\n1,a\n", {}, "format.skip_lines"),
        (zipped(a=CLEAN, b=CLEAN), None, "must hold one file"),
        *((content[:-5], None, "cut short") for content in PACKED.values()),
    ],
)
def test_bad_input_is_named(tmp_path, content, columns, words):
    with pytest.raises(DataError) as caught:
        rows_of(tmp_path, content, *[columns] * (columns is not None))
    assert str(caught.value).startswith("a.file")
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: b"id,v\n1," + b"x" * (17 << 20) + b"\n", "line 2, column `v`: the value is longer than the limit"),
        (lambda: b"id,v\n1,a\n2," + b"x" * (40 << 20), "line 3: the row is longer than the limit"),
        (lambda: b"x" * (40 << 20), "line 1: the row is longer than the limit"),
        (lambda: gzip.compress(b"id,v\n") + gzip.compress((b"1," + b"x" * 4094 + b"\n") * 4096) * 40, "max_expansion"),
    ],
)
def test_limits(tmp_path, make, words):
    with pytest.raises(DataError, match=words):
        parts_of(tmp_path, make(), {"id": "integer", "v": "string"})


@pytest.mark.parametrize("seed", range(12))
def test_random_files_match_the_standard_library_across_block_boundaries(tmp_path, monkeypatch, seed):
    chance = random.Random(seed)
    monkeypatch.setattr(streams, "BLOCK_BYTES", chance.choice([7, 64, 1000]))
    delimiter, newline, escaped = chance.choice(",;\t"), chance.choice(["\n", "\r\n", "\r"]), seed % 3 == 0
    style = {"doublequote": False, "escapechar": "\\"} if escaped else {}
    quoting = csv.QUOTE_NONNUMERIC if escaped or seed % 2 else csv.QUOTE_MINIMAL
    writer = csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator=newline, quoting=quoting, **style)
    writer.writerow(["id", "v"])
    good, bad_lines = [], []
    for number in range(300):
        value = "".join(chance.choices(["a", "語", '"', delimiter, newline, "\\", " "], k=chance.randint(1, 6)))
        line, luck = text.getvalue().count(newline) + 1, chance.random()
        row = [number, value] if luck > 0.1 else ["x", value] if luck > 0.05 else [number, value, 1]
        (good if luck > 0.1 else bad_lines).append(tuple(row) if luck > 0.1 else line)
        writer.writerow(row)
        text.write(chance.choice(["", "", "", newline, delimiter + newline]))
    parts = parts_of(tmp_path, text.getvalue(), max_bad_rows=300, escape="\\" if escaped else None)
    assert [tuple(row.values()) for part in parts for row in part.rows.to_pylist()] == good
    assert [reject.line for part in parts for reject in part.rejects] == bad_lines


def test_a_space_after_every_delimiter_is_no_part_of_the_values(tmp_path):
    assert rows_of(tmp_path, 'id, v\n1, a\n2, "b, c"\n') == [(1, "a"), (2, "b, c")]
    assert rows_of(tmp_path, "id,v\n1, a\n") == [(1, " a")]


def test_a_closing_total_is_not_taken_for_a_row(tmp_path):
    content = "v,id\na,1\nb,2\nTotal,3\n"
    with pytest.raises(DataError, match="line 4: the row looks like a total"):
        rows_of(tmp_path, content)
    assert rows_of(tmp_path, content, max_bad_rows=1) == [(1, "a"), (2, "b")]
    assert len(rows_of(tmp_path, content, total_row="keep")) == 3


@pytest.mark.parametrize("block", [5, 2**20])
@pytest.mark.parametrize(
    ("end", "lines"),
    [
        ("Total,,3\n", [202]),
        ('Total (EUR):,,"€1,234.50"\r\n,,\r\n\r\n', [202]),
        ('Total,,3\n\n"Source:\nour ""books""",,\nPage 1\n', [202, 204, 206]),
        ("Subtotal,,3\nGrand Total,,3", [202, 203]),
        ("x,Total,\n", [202]),
        ("Total,,3\nRows,2,\nAverage (EUR),1,1.5\n", [202, 203, 204]),
        ("Rows,2,2\n", []),
        ("Sum,7,7\nLee,8,8\n", []),
    ],
)
def test_totals_are_judged_at_the_end_of_the_file_on_the_whole_row(tmp_path, monkeypatch, block, end, lines):
    monkeypatch.setattr(streams, "BLOCK_BYTES", block)
    content = "name,id,amount\n" + "Sum,1,1\n" * 199 + "Lee,2,2\n" + end
    assert rejected_lines(tmp_path, content, {"id": "integer", "amount": "string"}) == lines


def test_a_last_customer_called_sum_is_known_by_the_rest_of_the_row(tmp_path):
    assert rows_of(tmp_path, "id,v,city\n1,Lee,York\n2,Sum,Leeds\n") == [(1, "Lee"), (2, "Sum")]
    assert rejected_lines(tmp_path, "id,v,city,memo\n1,Lee,York,\n2,Total,,all cities\n") == [3]


def test_the_delimiter_that_a_file_states_is_obeyed(tmp_path):
    content = "sep=;\nName, first;Sum, EUR\nLee, Ann;1,5\n"
    for format in ({}, {"skip_lines": 1}, {"delimiter": ";"}):
        assert rows_of(tmp_path, content, {}, **format) == [("Lee, Ann", "1,5")]
    assert rows_of(tmp_path, "sep=^\r\nid^v\r\n1^a\r\n") == [(1, "a")]
    assert "line 1: `sep=` names a delimiter" in refusal(tmp_path, content, {}, delimiter=",")
    assert rows_of(tmp_path, "sep=;\nid,v\n1,a\n", delimiter=",", skip_lines=1) == [(1, "a")]


def test_rows_that_split_evenly_at_two_delimiters_are_not_guessed_at(tmp_path):
    content = "name;price, EUR\ntea;1,5\n"
    assert "Set `format.delimiter`" in refusal(tmp_path, content, {})
    assert "Set `format.delimiter`" in refusal(tmp_path, "tea;1,5\n", {"v": "string", "n": "float"}, header=False)
    assert rows_of(tmp_path, content, {}, delimiter=";") == [("tea", "1,5")]
    assert rows_of(tmp_path, 'a,"b;c"\n1,"2;3"\n', {}) == [("1", "2;3")]
    assert rows_of(tmp_path, "1,a|b\n2,c|d\n", header=False) == [(1, "a|b"), (2, "c|d")]


def test_a_repeated_header_is_known_when_one_column_is_read(tmp_path):
    assert rejected_lines(tmp_path, "id,v \n1,v\n\ufeffid,v \n2,b\n", {"v": "string"}, trim=True) == [3]


def test_a_column_with_values_and_no_name_is_named_as_left_out(tmp_path):
    assert parts_of(tmp_path, b"id,v,,\n1,a,\xff,\n")[0].ignored == ["column 3 (no name)"]


@pytest.mark.parametrize(
    "content", ['{"error": "denied"}', '{\n  "error": {\n    "code": 403\n  }\n}\n', "<html>502</html>"]
)
@pytest.mark.parametrize("format", [{}, {"header": False}, {"header": False, "skip_lines": 1}])
@pytest.mark.parametrize("columns", [{}, {"v": "string"}])
def test_an_error_page_is_no_table(tmp_path, content, format, columns):
    assert "a server sent in place of the file" in refusal(tmp_path, content, columns, **format)


def test_names_and_values_may_look_like_markup(tmp_path):
    assert rows_of(tmp_path, "<ticker>,<close>\nA,1\n", {}) == [("A", "1")]
    assert rows_of(tmp_path, "<b>Report</b>\nid,v\n1,<i>a</i>\n") == [(1, "<i>a</i>")]
    assert rows_of(tmp_path, '{"a": 1}\n', {"v": "json"}, header=False, quote="none") == [('{"a": 1}',)]
