"""Files as destinations."""

import datetime as dt

import openpyxl
import pyarrow as pa
import pytest

pytestmark = pytest.mark.parametrize("origin", ["duckdb"], indirect=True)
TRICKY = (
    """SELECT '=1+1' AS "@a", '0070' AS b, -1.50 AS c, 9007199254740993 AS d, TIMESTAMPTZ '2026-01-05 00:00Z' AS e"""
)


def export(project, origin, query, path, read_by=None, **keys):
    project.copy(origin, query, destination={"store": "landing", "path": path, "read_by": read_by}, **keys)
    return project.folder / "landing" / path


def test_a_csv_for_spreadsheets_opens_no_text_as_anything_else(project, origin):
    file = export(project, origin, TRICKY, "a.csv", "spreadsheets", timezone="Asia/Tokyo")
    project.run()
    lines = ['\ufeff"\'@a","b","c","d","e"', '"\'=1+1","\'0070",-1.50,\'9007199254740993,2026-01-05 09:00:00', ""]
    assert file.read_bytes().decode().split("\r\n") == lines


def test_in_xlsx_text_stays_text(project, origin):
    file = export(project, origin, TRICKY, "out/a.xlsx", timezone="Asia/Tokyo")
    project.run()
    assert [(cell.data_type, cell.value) for cell in openpyxl.load_workbook(file)["a"][2]] == [
        ("s", "=1+1"),
        ("s", "0070"),
        ("n", -1.5),
        ("s", "9007199254740993"),
        ("d", dt.datetime(2026, 1, 5, 9)),
    ]


def test_a_file_appears_whole_or_not_at_all(project, origin):
    file = export(project, origin, "SELECT 1 AS n, 'NaN'::DOUBLE AS f, [1] AS j", "a.jsonl")
    project.run()
    for query, keys, words in [
        ("SELECT NULL::INT AS n", {"checks": {"non_null": "n"}}, "non_null: n"),
        ("SELECT 1 AS n WHERE false", {}, "allow_empty"),
        ("SELECT IF(i < 3000000, i, error('late')) AS n FROM range(3000001) AS t(i)", {}, "late"),
    ]:
        export(project, origin, query, "a.jsonl", **keys)
        assert words in project.fail()
    assert [each.read_text() for each in file.parent.iterdir()] == ['{"n":1,"f":"nan","j":[1]}\n']


@pytest.mark.parametrize("packing", ["gz", "bz2", "zst"])
def test_a_packed_file_is_whole(project, origin, packing):
    file = export(project, origin, "FROM range(3)", f"a.csv.{packing}", "programs")
    project.run()
    assert pa.input_stream(file).read() == b'"range"\n0\n1\n2\n'


def test_a_file_goes_to_a_bucket_under_its_date(project, origin, aws):
    bucket = aws.new_bucket()
    project.add_blocks(aws=aws.credentials, landing={"type": "s3-bucket", "bucket_name": bucket, "credentials": "aws"})
    export(project, origin, "SELECT 1 AS n", "{date}/a.csv", "programs")
    project.run("--date", "2026-01-05")
    assert aws.s3.get_object(Bucket=bucket, Key="2026-01-05/a.csv")["Body"].read() == b'"n"\n1\n'
