"""xlsx files as other programs write them."""

import datetime as dt
import io
import zipfile
from decimal import Decimal

import pytest
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS

from support.reading import edited, parts_of, refusal, rejected_lines, rows_of, workbook_of

ONE_CELL = workbook_of(A=[["id", "v"], [1, 777]])
SAVED = {' fullCalcOnLoad="1"': ""}  # as a spreadsheet leaves it


def with_cell(xml, edits=None):
    return edited(ONE_CELL, {'<c r="B2".*?</c>': f'<c r="B2"{xml}</c>', **(edits or {})})


def value_of(folder, content, type, **format):
    ((value,),) = rows_of(folder, content, {"v": type}, type="xlsx", **format)
    return value


@pytest.mark.parametrize(
    ("written", "type", "value"),
    [
        ("12345678901234.56", "decimal(18,2)", Decimal("12345678901234.56")),
        ("12345678901234.561", "decimal(18,2)", Decimal("12345678901234.56")),
        ("10000000000000.01", "string", "10000000000000.01"),
        ("1000000000.000001", "decimal(18,6)", Decimal("1000000000.000001")),
        ("123456789012345678.91", "decimal(20,2)", Decimal("123456789012345678.91")),
        ("0.30000000000000004", "decimal(9,2)", Decimal("0.3")),
        ("0.7999999999999999", "string", "0.8"),
        ("0.100000000000000000001", "string", "0.1"),
        ("0.30000000000000004", "float", 0.1 + 0.2),
        ("9007199254740993", "integer", 2**53 + 1),
        ("1E+16", "integer", 10**16),
        ("12.0", "string", "12"),
    ],
)
def test_a_number_keeps_its_digits_and_loses_only_noise(tmp_path, written, type, value):
    assert value_of(tmp_path, with_cell(f"><v>{written}</v>"), type) == value


@pytest.mark.parametrize(
    ("xml", "type", "words"),
    [
        ("><v>1234567890123.456</v>", "decimal(18,2)", "cell B2, column `v`: the value is not a number that fits"),
        ("><v>NaN</v>", "float", "cell B2, column `v`: the cell shows NaN"),
        ("><v>many</v>", "float", "cell B2 is damaged"),
        (' t="s"><v>99</v>', "string", "cell B2 is damaged"),
        ("><f>A2*2</f><v>0</v>", "integer", "cell B2, column `v`: the cell shows a formula that has not been"),
        ('><f t="shared" si="0"/>', "integer", "has not been worked out"),
    ],
)
def test_a_cell_without_an_exact_value_is_named(tmp_path, xml, type, words):
    assert words in refusal(tmp_path, with_cell(xml), {"v": type}, type="xlsx")


def test_cells_that_have_a_value_after_all(tmp_path):
    assert value_of(tmp_path, with_cell("><v>NaN</v>"), "float", null_values=["NaN"]) is None
    assert value_of(tmp_path, with_cell(' s="9"><v>2</v>'), "integer") == 2
    assert value_of(tmp_path, with_cell("><f>A2*0</f><v>0</v>", SAVED), "integer") == 0
    assert value_of(tmp_path, with_cell("><f>A2*2</f><v>2</v>"), "integer") == 2
    assert value_of(tmp_path, with_cell(' t="str"><f>""</f><v></v>'), "string") is None


@pytest.mark.parametrize("is_saved", [True, False])
def test_writing_one_tab_does_not_change_whether_the_results_of_another_are_real(project, warehouse, excel, is_saved):
    warehouse.sql("CREATE SCHEMA {s}")
    excel.path.write_bytes(with_cell("><f>A2*0</f><v>0</v>", SAVED if is_saved else {}))
    project.add_blocks(**excel.blocks)
    project.to_tab("SELECT 5 AS n")
    project.run()
    project.run()
    project.from_tab(tab="A")
    if is_saved:
        project.run()
        assert warehouse.rows() == [(1, "0")]
    else:
        assert "cell B2" in project.fail()


def test_dates_follow_the_workbooks_epoch_and_east_asian_formats(tmp_path):
    content = with_cell("><v>44565</v>", {"<workbookPr ?/>": '<workbookPr date1904="1"/>'})
    assert value_of(tmp_path, content, "date") == dt.date(2026, 1, 5)
    content = with_cell("><v>46027</v>", {'(<cellXfs count="1"><xf numFmtId=)"0"': r'\1"31"'})
    assert value_of(tmp_path, content, "string") == "2026-01-05"


@pytest.mark.parametrize(
    ("written", "text"),
    [
        ("<t>box005F_3</t>", "box005F_3"),
        ("<t>_x005F_x000D_ a_x000D_b _xD83D__xDE00_</t>", "_x000D_ a\rb 😀"),
        ('<r><t>山</t></r><r><t>田</t></r><rPh sb="0" eb="2"><t>ヤマダ</t></rPh>', "山田"),
    ],
)
def test_text_is_unchanged(tmp_path, written, text):
    assert value_of(tmp_path, with_cell(f' t="inlineStr"><is>{written}</is>'), "string") == text
    listed = f'<Override PartName="/xl/sharedStrings.xml" ContentType="{SHARED_STRINGS}"/></Types>'
    with zipfile.ZipFile(shared := io.BytesIO(with_cell(' t="s"><v>1</v>', {"</Types>": listed})), "a") as archive:
        archive.writestr("xl/sharedStrings.xml", f'<sst xmlns="{SHEET_MAIN_NS}"><si><t/></si><si>{written}</si></sst>')
    assert value_of(tmp_path, shared.getvalue(), "string") == text


def test_rows_out_of_order_do_not_vanish(tmp_path):
    content = edited(workbook_of(A=[["id", "v"], [1, "a"], [2, "b"]]), {'<row r="3"': '<row r="2"'})
    assert "row 2 is out of order" in refusal(tmp_path, content, type="xlsx")


def test_hidden_sheets_are_read_only_when_chosen(tmp_path):
    content = edited(ONE_CELL, {'state="visible"': 'state="hidden"'})
    assert "only hidden sheets: Sheet, A. Choose in `format.sheet`" in refusal(tmp_path, content, type="xlsx")
    assert value_of(tmp_path, content, "integer", sheet="A") == 777


def test_a_sheet_whose_header_nearly_fits_is_named(tmp_path):
    columns, first = {"id": "integer", "amount": "integer"}, [["id", "amount"], [1, 5]]
    misspelt = workbook_of(Jan=first, Feb=[["id", "amuont"], [2, 6]])
    assert "the sheets Jan, Feb" in refusal(tmp_path, misspelt, columns, type="xlsx")
    assert rows_of(tmp_path, misspelt, columns, type="xlsx", sheet="Jan") == [(1, 5)]
    (part,) = parts_of(tmp_path, workbook_of(Jan=first, Feb=[["id", "price"], [2, 6]]), columns, type="xlsx")
    assert "the sheet Jan was read, but not Feb" in part.notes[0]


def test_what_merged_cells_hide_is_named(tmp_path):
    merged = '</sheetData><mergeCells><mergeCell ref="B1:C1"/><mergeCell ref="A2:A3"/></mergeCells>'
    content = edited(
        workbook_of(A=[["id", "v"], [1, "a", "b"], [None, "c"]]), {"</row></sheetData>": f"</row>{merged}"}
    )
    (part,) = parts_of(tmp_path, content, type="xlsx")
    assert part.ignored == ["column 3 (no name)"]
    assert "A2:A3 are merged" in part.notes[0]


def test_a_repeated_header_is_a_bad_row(tmp_path):
    content = workbook_of(A=[["a", "b"], [1, 2], ["A", "b"], [3, 4]])
    assert rejected_lines(tmp_path, content, {}, type="xlsx") == [3]
