"""`towpath check` refuses what a run would."""

import subprocess
import sys
import uuid

import pytest

from support.project import ID_AND_TEXT

CHECK = ("check", "--blocks", "blocks.yaml")
LONG = "é" * 32


def login(driver, host="127.0.0.1"):
    return {"type": "sqlalchemy-connector", "connection_info": {"driver": driver, "host": host, "password": "${UNSET}"}}


def into(database, table="s.t"):
    return {"destination": {"database": database, "table": table, "mode": "replace"}}


def column(name):
    return {"columns": [{"name": name, "type": "string"}]}


def query(text, database="pg"):
    return {"flow": "copy-query", "columns": None, "source": {"database": database, "query": text}}


BLOCKS = {
    "pg": login("postgresql+psycopg"),
    "my": login("mysql+pymysql"),
    "my-url": {"type": "sqlalchemy-connector", "connection_info": "mysql://etl:${UNSET}@127.0.0.1/app"},
    "lite": {"type": "sqlalchemy-connector", "connection_info": "sqlite:///app.db"},
    "any-url": {"type": "sqlalchemy-connector", "connection_info": "${UNSET}"},
    "rs-login": login("redshift+psycopg2"),
    "rs": {"type": "redshift-warehouse", "connector": "rs-login", "staging": "landing"},
    "bq": {"type": "bigquery-warehouse", "gcp_credentials": "gcp"},
    "gcp": {"type": "gcp-credentials", "service_account_file": "${UNSET}"},
    "book": {"type": "excel-workbook", "path": "book.xlsx"},
}
MODELS = {"flow": "build-models", "project": "models", "source": None, "columns": None, "destination": None}
RENAMED = {"columns": [], "filters": [{"rename": {"v": "Net ($)"}}]}


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (into("lite"), "which cannot be loaded into"),
        (into("my") | column("v "), "MySQL allows a name 64 characters"),
        (into("my-url", "app._towpath_loads"), "kept for the load state"),
        (into("rs-login"), "Name it in a redshift-warehouse block"),
        (MODELS | {"database": "pg"}, "Models run on BigQuery and DuckDB"),
        (MODELS | {"database": "rs"}, "Models run on BigQuery and DuckDB"),
        (into("bq") | column("Net ($)"), "The name is `Net ($)`"),
        (into("bq") | RENAMED, "The name is `Net ($)`"),
        (into("bq", "raw-data.t"), "a dataset called `raw-data`"),
        (into("pg") | column(LONG), "PostgreSQL allows a name 63 bytes"),
        (into("pg", f"s.{'t' * 56}{{date:%Y%m%d}}"), "PostgreSQL allows a name 63 bytes"),
        (into("rs") | column(LONG * 2), "Redshift allows a name 127 bytes"),
        (into("landing"), "must be a database"),
        (into("warehuose"), "Did you mean `warehouse`?"),
        ({"source": {"store": "pg"}}, "must be a store"),
        ({"alert": "landing"}, "must be a Slack webhook"),
        ({"filters": [{"hash": {"columns": "v", "key": "alerts"}}]}, "must be a secret"),
        ({"destination": {"workbook": "book", "tab": "a/b"}}, "Excel does not allow a tab called `a/b`"),
    ],
)
def test_what_does_not_suit_a_block_is_refused_once_blocks_are_given(project, keys, words):
    project.add_blocks(**BLOCKS)
    project.pipeline(**keys)
    assert project.towpath("check").status == 0
    result = project.towpath(*CHECK)
    assert (result.status, result.out) == (2, "") and words in result.err


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (query("DELETE FROM t"), "must be one SELECT"),
        ({"source": {"store": "landing", "path": "[z-a].csv"}}, "is not a glob"),
        ({"destination": {"workbook": "book", "tab": "a", "range": "A:A"}}, "no room for 2 columns"),
        ({"destination": {"store": "landing", "path": "a.jsonl"}, "checks": {"non_null": "w"}}, "A check names `w`"),
    ],
)
def test_what_no_block_could_take_is_refused_without_blocks(project, keys, words):
    project.pipeline(**keys)
    result = project.towpath("check")
    assert result.status == 2 and words in result.err


@pytest.mark.parametrize(
    "keys",
    [
        into("any-url"),
        into("pg") | column("Net ($)"),
        into("rs") | column(LONG),
        into("bq") | column("Net ($)") | {"filters": [{"rename": {"Net ($)": "net"}}]},
        into("bq") | RENAMED | {"filters": [*RENAMED["filters"], {"drop": "net ($)"}]},
        into("bq") | column("Net ($)") | {"filters": [{"python": "tidy:names"}]},
        into("pg") | {"columns": ID_AND_TEXT, "checks": {"non_null": "filled_by_default"}},
        into("pg") | query(r"SELECT 'it\'s; fine'", "my"),
        MODELS | {"database": "bq"},
    ],
)
def test_what_a_run_may_take_passes_without_any_secret(project, keys):
    project.add_blocks(**BLOCKS)
    project.pipeline(**keys)
    assert (project.towpath("check").err, project.towpath(*CHECK).err) == ("", "")


def test_a_blocks_file_is_read_without_heavy_imports(project):
    project.add_blocks(**BLOCKS)
    project.pipeline(**query("SELECT 1"), **into("bq"))
    script = f"import sys; from towpath.cli.main import main; assert not main({CHECK}); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert not {"prefect", "pyarrow", "google.auth"} & set(modules.stdout.split())


@pytest.mark.destinations("postgres")
def test_connect_knows_saved_blocks_and_a_querys_columns(project, warehouse):
    from prefect_sqlalchemy import SqlAlchemyConnector

    SqlAlchemyConnector(connection_info=warehouse.block["connection_info"]).save(name := uuid.uuid4().hex)
    project.pipeline(**MODELS, database=name)
    assert "Models run on BigQuery and DuckDB" in project.towpath("check", "--connect").err
    project.pipeline(**query("SELECT 1 AS id", name), into={"database": name, "key": "code"}, mode="merge")
    assert "`destination.key` names `code`" in project.towpath("check", "--connect").err


@pytest.mark.destinations("postgres", "redshift")
def test_a_run_refuses_a_long_name_in_the_same_words(project):
    project.pipeline(columns=[{"name": LONG * 2, "from": "v", "type": "string"}])
    project.land(a="1,a")
    said = project.towpath(*CHECK).err.removeprefix("deployments/job.yaml: ")
    assert "allows a name" in said and said in project.fail()
