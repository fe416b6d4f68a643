"""What every kind of workbook must do."""

import datetime as dt
from decimal import Decimal

import pytest

from support.workbooks import Formula

COLUMNS = [
    {"name": "store", "type": "string"},
    {"name": "month", "type": "date"},
    {"name": "target", "type": "decimal(12,2)"},
]
DAY = dt.datetime(2026, 1, 5)


@pytest.fixture(params=["excel", "google"])
def book(request, project, warehouse):
    warehouse.sql("CREATE SCHEMA {s}")
    project.add_blocks(**(book := request.getfixturevalue(request.param)).blocks)
    return book


def test_values_become_real_cells_and_text_stays_text(project, book):
    cells = {
        "'=1+1'": "=1+1",
        "'0070'": "0070",
        "' <a> & \r\n例😀'": " <a> & \r\n例😀",
        "NULL": None,
        "12.50::DECIMAL(5,2)": 12.5,
        "0.1::FLOAT": 0.1,
        "123456789012345": 123456789012345,
        "9007199254740993": "9007199254740993",
        "0.1234567890123456": "0.1234567890123456",
        "'inf'::DOUBLE": "inf",
        "true": True,
        "DATE '2026-01-05'": DAY,
        "DATE '1899-01-01'": "1899-01-01",
        "TIMESTAMPTZ '2026-01-05 00:00:01.5Z'": dt.datetime(2026, 1, 5, 9, 0, 1, 500_000),
        "TIME '13:45'": dt.time(13, 45),
    }
    query = "SELECT " + ", ".join(f'{sql} AS "=c{at}"' for at, sql in enumerate(cells))
    project.to_tab(query.replace("'13:45'", "'13:45:00'"), tab="Bob's", timezone="Asia/Tokyo")
    project.run()
    assert book.rows("Bob's") == [[f"=c{at}" for at in range(len(cells))], list(cells.values())]


def test_formats_other_tabs_and_columns_outside_the_range_stay(project, book):
    old = [
        ["a", "b", "c", "d", "e"],
        ["left", (DAY, "dd/mm/yyyy"), (1, "0.00%"), "gone", "=C2*2"],
        [None, 1],
        [None, 2],
    ]
    book.fill(Report=old, Notes=[["=Report!C2"]])
    project.to_tab("SELECT DATE '2026-01-05' AS day, 0.5 AS share", tab="report", range="B:D")
    project.run()
    assert book.rows("Report") == [["a", "day", "share", None, "e"], ["left", DAY, 0.5, None, Formula("=C2*2")]]
    assert [book.pattern("Report", 1, column) for column in (1, 2)] == ["dd/mm/yyyy", "0.00%"]
    assert book.rows("Notes") == [[Formula("=Report!C2")]]
    project.to_tab("SELECT 7 AS n", tab="Report")
    project.run()
    assert book.rows("Report") == [["n"], [7]]
    project.to_tab("SELECT 1 AS a, 7 AS n", tab="Report")
    project.run()
    assert book.rows("Report") == [["a", "n"], [1, 7]]


@pytest.mark.parametrize(
    ("query", "keys", "words"),
    [
        ("SELECT * FROM missing", {}, "missing"),
        ("SELECT 1 AS n WHERE false", {}, "allow_empty"),
        ("SELECT -1 AS n", {"checks": {"row_conditions": "n > 0"}}, "n > 0"),
        ("SELECT 1 AS a, 2 AS b", {"range": "A:A"}, "room for 1 column"),
        ("SELECT repeat('😀', 25001) AS v", {}, "row 1, column `v`: the value is longer"),
        ("SELECT 1 AS a, 2 AS b FROM range(999999999999)", {}, "has room for"),
    ],
)
def test_a_failure_leaves_the_tab_as_it_was(project, book, query, keys, words):
    book.fill(Report=[["old"]])
    project.to_tab(query, **keys)
    assert words in project.fail()
    assert book.rows("Report") == [["old"]]


def test_a_tab_is_read_as_people_keep_it(project, book, warehouse):
    book.fill(
        Targets=[
            ["Targets for 2026"],
            [],
            ["Store", " Month", "TARGET", "memo"],
            [(70, "0000"), DAY, 0.1 + 0.2, "#N/A"],
            [],
            [71, 46027, "300"],
            [(123456, "000-0000"), "2026/1/5"],
        ]
    )
    project.from_tab(columns=COLUMNS)
    assert project.run().counts == (3, 3, 0, 0)
    day = DAY.date()
    assert warehouse.rows() == [("0070", day, Decimal("0.3")), ("012-3456", day, None), ("71", day, 300)]
    assert "0070" in project.towpath("preview", "job", "--blocks", "blocks.yaml").out


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([["store", "month", "target"], ["a", DAY, "tbd"]], "cell C2, column `target`"),
        ([["store", "month", "target"], [], ["#N/A"]], "cell A3, column `store`: the cell shows #N/A"),
        ([["store", "month", "target"], ["a", "05/01/2026"]], "cell B2"),
        ([["store", "month", "target", "Target"]], "C1 and D1"),
        ([["store", "month"]], "no header with the column target"),
        ([], "allow_empty"),
    ],
)
def test_a_fault_names_its_cell(project, book, rows, words):
    book.fill(Targets=rows)
    project.from_tab(columns=COLUMNS)
    assert words in project.fail()


def test_a_range_is_appended_once_a_date_and_an_unknown_tab_is_named(project, book, warehouse):
    book.fill(Targets=[["x", "id", "v", "id"], ["x", 1, "a", 9], ["x"]])
    project.from_tab("append", range="B:C", columns=[])
    assert [project.run("--date", "2026-01-05").state for _ in range(2)] == ["loaded", "nothing-new"]
    assert warehouse.rows() == [("1", "a")]
    project.from_tab(tab="Target")
    assert "Did you mean `Targets`?" in project.fail()


def test_what_is_written_reads_back_the_same(project, book, warehouse):
    query = "SELECT i AS id, '_x000D_' || chr(1) || i AS v FROM range(30000) AS t(i)"
    project.to_tab(query, tab="Targets")
    project.run()
    project.from_tab()
    project.run()
    assert warehouse.rows() == warehouse.sql(query)


def test_connect_leaves_the_tab_as_it_is(project, book):
    book.fill(Report=[["old"]])
    project.to_tab("SELECT 1 AS n")
    assert project.towpath("check", "--connect", "--blocks", "blocks.yaml").err == ""
    assert book.rows("Report") == [["old"]]


def test_a_total_above_a_footnote_is_not_loaded(project, book, warehouse):
    book.fill(Targets=[["name", "id", "v"], ["Sum", 1, 2], ["Lee", 2, 3], ["Total", None, 5], [], ["As of Monday"]])
    project.from_tab()
    assert "row 4: the row looks like a total" in project.fail()
    project.from_tab(format={"max_bad_rows": "49%"})
    assert "2 bad rows in 4" in project.fail()
    project.from_tab(format={"max_bad_rows": "50%"})
    project.run()
    assert warehouse.rows() == [(1, "2"), (2, "3")]
