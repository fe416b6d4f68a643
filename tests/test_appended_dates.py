"""A date is appended once for each source database and pipeline, whatever is edited, renamed or moved."""

import duckdb
import pytest
from sqlalchemy import make_url

from towpath.connectors.sqlalchemy.source import SqlAlchemySource

DAY = ("--date", "2026-01-05")
REGIONS = "SELECT * FROM (VALUES ('eu'), ('us')) AS t(region)"


def state_of(project, name):
    return project.towpath("run", name, "--blocks", "blocks.yaml", "--json", *DAY).state


@pytest.mark.destinations
def test_two_filters_append_one_date_and_an_edit_or_a_new_name_does_not(project, origin, warehouse):
    for name in ("eu", "us"):
        project.copy(origin, REGIONS, "append", name=name, filters=[{"where": f"region = '{name}'"}])
        assert state_of(project, name) == "loaded"
    project.copy(origin, REGIONS, "append", name="renamed", filters=[{"where": "region = 'eu'"}])
    project.copy(origin, f"{REGIONS} WHERE region = 'us'", "append", name="us")
    assert [state_of(project, name) for name in ("renamed", "us")] == ["nothing-new"] * 2
    assert warehouse.rows() == [("eu",), ("us",)]


def test_another_login_is_the_same_source_and_an_edited_query_can_refresh_its_date(project, origin, warehouse):
    project.copy(origin, "SELECT 1 AS n", "append")
    project.run(*DAY)
    origin.block["connect_args"] = {"options": "-c work_mem=8MB"}
    project.copy(origin, "SELECT 2 AS n", "append")
    assert project.run(*DAY).state == "nothing-new"
    project.run(*DAY, "--full-refresh")
    assert warehouse.rows() == [(2,)]


def test_a_local_database_is_known_by_its_path_and_may_move(project, warehouse):
    project.pipeline("append", flow="copy-query", source={"database": "app", "table": "t"}, columns=None)
    for region in ("eu", "us"):
        (project.folder / region).mkdir()
        with duckdb.connect(f"{region}/app.duckdb") as connection:
            connection.execute(f"CREATE TABLE t AS SELECT '{region}' AS region")
        project.add_blocks(app={"type": "duckdb-database", "path": f"{region}/app.duckdb"})
        assert project.run(*DAY).state == "loaded"
    (project.folder / "us").rename("moved")
    project.add_blocks(app={"type": "duckdb-database", "path": "moved/app.duckdb"})
    assert project.run(*DAY).state == "nothing-new"


def test_two_workbooks_of_one_name_are_two_sources(project, warehouse, excel):
    project.from_tab("append")
    for region in ("eu", "us"):
        excel.fill(Targets=[["id", "v"], [1, region]])
        path = project.write(f"{region}/targets.xlsx", excel.path.read_bytes())
        project.add_blocks(reports={"type": "excel-workbook", "path": str(path)})
        project.run(*DAY)
    assert warehouse.rows("v") == [("eu",), ("us",)]


def test_an_odbc_string_tells_databases_apart_without_its_password():
    def identity(text):
        return SqlAlchemySource(make_url("mssql+pyodbc://").update_query_dict({"odbc_connect": text}), {}).identity

    eu = identity("Driver={ODBC Driver 18};Server=eu;Database=app;PWD={a;PRIVATE}")
    assert eu.uri != identity("Driver={ODBC Driver 18};Server=us;Database=app;PWD={a;PRIVATE}").uri
    assert eu.uri == identity("SERVER=eu; DATABASE=app;Driver={ODBC Driver 19};Pwd=new;Timeout=5").uri
    assert "PRIVATE" not in repr(eu)
