import os
import tempfile

import pytest

from support import servers, warehouses
from support.google_cloud import PROJECT, BigQueryProxy, sign_in, write_key
from support.project import Project
from support.web import Slack, answering

# Before Prefect is imported, so that no test sees the developer's own accounts.
for name in [name for name in os.environ if name.startswith(("PREFECT_", "AWS_", "GOOGLE_", "TOWPATH_"))]:
    del os.environ[name]
_home = tempfile.TemporaryDirectory()
os.environ.update(servers.OFFLINE, PREFECT_HOME=_home.name, PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL="CRITICAL")

DESTINATIONS = ["duckdb", "bigquery"]


@pytest.fixture(scope="session")
def prefect_api(tmp_path_factory):
    from prefect.settings import PREFECT_API_URL, PREFECT_UI_URL, temporary_settings

    from towpath.cli.prefect_api import drain

    with servers.prefect_server(tmp_path_factory.mktemp("prefect")) as url:
        os.environ["PREFECT_API_URL"] = f"{url}/api"
        with temporary_settings({PREFECT_API_URL: f"{url}/api", PREFECT_UI_URL: url}):
            yield f"{url}/api"
            drain()


@pytest.fixture(scope="session")
def google_key(tmp_path_factory):
    with answering(sign_in) as url:
        yield write_key(tmp_path_factory.mktemp("google") / "key.json", url)


@pytest.fixture(scope="session")
def bigquery_emulator(tmp_path_factory):
    with servers.bigquery_server(tmp_path_factory.mktemp("bigquery"), PROJECT) as url:
        BigQueryProxy(url).client.create_dataset("_towpath")  # in the US, whichever test comes first
        yield url


@pytest.fixture(scope="session")
def gcs_emulator(tmp_path_factory):
    with servers.gcs_server(tmp_path_factory.mktemp("gcs")) as url:
        yield url


@pytest.fixture(scope="session")
def s3_emulator(tmp_path_factory):
    with servers.s3_server(tmp_path_factory.mktemp("s3")) as url:
        yield url


@pytest.fixture
def bigquery(bigquery_emulator, google_key, monkeypatch):
    proxy = BigQueryProxy(bigquery_emulator)
    with answering(proxy) as url:
        monkeypatch.setenv("BIGQUERY_EMULATOR_HOST", url)
        yield warehouses.BigQuery(proxy, google_key)
    assert not proxy.invalid


@pytest.fixture
def duckdb(tmp_path):
    return warehouses.DuckDb(tmp_path / "warehouse.duckdb")


@pytest.fixture
def warehouse(request):
    """DuckDB, unless the test is parametrised with others."""
    return request.getfixturevalue(getattr(request, "param", "duckdb"))


@pytest.fixture
def slack():
    with answering(webhook := Slack()) as webhook.url:
        yield webhook


@pytest.fixture
def project(tmp_path, monkeypatch, prefect_api, warehouse, slack):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return Project(tmp_path, warehouse, slack.url + "/hook-secret")


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("destinations"):
        metafunc.parametrize("warehouse", marker.args or DESTINATIONS, indirect=True)
