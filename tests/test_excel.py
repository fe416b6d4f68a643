"""What an xlsx file keeps when one of its tabs is written."""

import zipfile

import openpyxl
import pytest
from openpyxl.chart import BarChart, Reference

from support.workbooks import Formula


@pytest.fixture(autouse=True)
def _report(project, warehouse, excel):
    warehouse.sql("CREATE SCHEMA {s}")
    project.add_blocks(**excel.blocks)
    project.to_tab("SELECT 5 AS n")


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_charts_and_results_stay_unless_they_depend_on_the_tab(project, excel):
    excel.fill(Report=[["n"], [1]], Direct=[["=Report!A2"]], Further=[["=Direct!A1"]], Apart=[["=0+1"]])
    book = openpyxl.load_workbook(excel.path)
    (chart := BarChart()).add_data(Reference(book["Report"], 1, 1, 1, 2))
    book["Report"].add_chart(chart)
    book.save(excel.path)
    before = members(excel.path)
    with zipfile.ZipFile(excel.path, "w") as archive:  # with results, as a spreadsheet saves it
        for name, content in before.items():
            archive.writestr(name, content.replace(b"<v></v>", b"<v>1</v>").replace(b"<v/>", b"<v>1</v>"))
    project.run()
    assert members(excel.path)["xl/charts/chart1.xml"] == before["xl/charts/chart1.xml"]
    results = openpyxl.load_workbook(excel.path, data_only=True)
    assert [results[tab]["A1"].value for tab in ("Direct", "Further", "Apart")] == [None, None, 1]
    assert len(results["Report"]._charts) == 1


def test_a_file_that_is_no_workbook_is_left_alone(project, excel):
    excel.path.write_text("precious")
    assert "left alone" in project.fail()
    assert excel.path.read_text() == "precious"


def test_runs_that_meet_at_the_file_each_keep_their_tab(project, excel):
    for tab in "abc":
        project.to_tab(f"SELECT '{tab}' AS v", tab=tab, name=tab)
    runs = [project.start("run", tab, "--blocks", "blocks.yaml") for tab in "abc"]
    assert [(run.communicate(), run.returncode)[1] for run in runs] == [0, 0, 0]
    assert [excel.rows(tab)[1] for tab in "abc"] == [["a"], ["b"], ["c"]]


def test_a_formula_filled_out_of_the_range_stays_and_merged_cells_hide_nothing(project, excel):
    excel.fill(Report=[[], [1, "=A2*2", "=B2*2"]])
    sheet = (parts := members(excel.path))["xl/worksheets/sheet2.xml"]
    sheet = sheet.replace(b"<f>A2*2", b'<f t="shared" ref="B2:C2" si="0">A2*2').replace(
        b"<f>B2*2", b'<f t="shared" si="0">'
    )
    merged = b'</sheetData><mergeCells count="1"><mergeCell ref="A1:B1"/></mergeCells>'
    with zipfile.ZipFile(excel.path, "w") as archive:
        for name, content in (parts | {"xl/worksheets/sheet2.xml": sheet.replace(b"</sheetData>", merged)}).items():
            archive.writestr(name, content)
    project.to_tab("SELECT 1 AS a, 2 AS b", range="A:B")
    project.run()
    assert excel.rows("Report") == [["a", "b"], [1, 2, Formula("=B2*2")]]
