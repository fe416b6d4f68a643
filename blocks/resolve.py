"""A block's name as a ready adapter. Each adapter is imported only when it is needed, as its SDK is slow to import."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from towpath.blocks.kinds import Kind, check_loadable
from towpath.blocks.lookup import find
from towpath.errors import ConfigError

if TYPE_CHECKING:
    from towpath.connectors.duckdb.file import DuckDbFile
    from towpath.connectors.s3.queue import SqsQueue
    from towpath.connectors.s3.store import S3Store
    from towpath.core.database import Database
    from towpath.core.snapshot import Source
    from towpath.core.store import Store
    from towpath.formats.workbook import Book


def store(name: str) -> Store:
    match find(name, "store"):
        case "gcs-bucket", block:
            from towpath.connectors.gcs.store import GcsStore

            return GcsStore(block.gcp_credentials.get_cloud_storage_client(), block.bucket, block.bucket_folder)
        case "s3-bucket", block:
            return _s3(block, name)
        case _, block:
            from towpath.connectors.local.store import LocalStore

            return LocalStore(Path(block.basepath or "."))


def _aws_client(credentials: Any, service: str, name: str) -> Any:
    from towpath.connectors.s3.errors import aws_errors

    with aws_errors(f"Signing in for `{name}`"):
        return credentials.get_client(service)


def _s3(block: Any, name: str) -> S3Store:
    from towpath.connectors.s3.store import S3Store

    return S3Store(_aws_client(block.credentials, "s3", name), block.bucket_name, block.bucket_folder)


def _duckdb_file(block: Any) -> DuckDbFile:
    from towpath.connectors.duckdb.file import DuckDbFile

    return DuckDbFile(Path(block.path), block.memory_limit, block.wait_seconds)


def database(name: str) -> Database:
    """As a destination."""
    match find(name, "database"):
        case "bigquery-warehouse", block:
            from towpath.connectors.bigquery.destination import BigQuery

            return BigQuery(block.gcp_credentials.get_bigquery_client())
        case "redshift-warehouse", block:
            from towpath.connectors.redshift.destination import Redshift
            from towpath.connectors.sqlalchemy.url import postgres_login

            return Redshift(postgres_login(block.connector, "Redshift"), _s3(block.staging, name), block.iam_role)
        case "sqlalchemy-connector", block:
            from towpath.connectors.postgres.destination import Postgres
            from towpath.connectors.sqlalchemy.url import engine_of, postgres_login

            check_loadable(name, Kind("sqlalchemy-connector", engine_of(block)))
            return Postgres(postgres_login(block, "PostgreSQL"))
        case _, block:
            from towpath.connectors.duckdb.destination import DuckDb

            return DuckDb(_duckdb_file(block))


def source(name: str) -> Source:
    match find(name, "database"):
        case "bigquery-warehouse", block:
            from towpath.connectors.bigquery.source import BigQuerySource

            return BigQuerySource(block.gcp_credentials.get_bigquery_client())
        case "redshift-warehouse", block:
            return _connector_source(block.connector, "Redshift")
        case "sqlalchemy-connector", block:
            return _connector_source(block)
        case _, block:
            from towpath.connectors.duckdb.source import DuckDbSource

            return DuckDbSource(_duckdb_file(block))


def _connector_source(block: Any, engine: str | None = None) -> Source:
    from towpath.connectors.sqlalchemy import url as connectors

    match engine or connectors.engine_of(block):
        case "PostgreSQL" | "Redshift" as engine:
            from towpath.connectors.postgres.source import PostgresSource

            return PostgresSource(connectors.postgres_login(block, engine))
        case "MySQL":
            from towpath.connectors.mysql.source import MySqlSource

            return MySqlSource(connectors.mysql_parameters(block))
        case _:
            from towpath.connectors.sqlalchemy.source import SqlAlchemySource

            return SqlAlchemySource(connectors.url_of(block), block.connect_args or {})


def queue(name: str) -> SqsQueue:
    from towpath.connectors.s3.queue import SqsQueue

    _, block = find(name, "queue")
    return SqsQueue(_aws_client(block.credentials, "sqs", name), block.queue)


def workbook(name: str) -> Book:
    match find(name, "workbook"):
        case "google-sheet", block:
            from towpath.connectors.gsheets.api import GoogleApi
            from towpath.connectors.gsheets.book import GoogleBook

            credentials = block.credentials.get_credentials_from_service_account()
            return GoogleBook(GoogleApi(credentials, block.spreadsheet, block.endpoint))
        case _, block:
            from towpath.connectors.excel.workbook import Workbook

            return Workbook(Path(block.path), block.wait_seconds)


def secret(name: str) -> str:
    value = find(name, "secret")[1].get()
    if value in (None, ""):
        raise ConfigError(f"The secret `{name}` is empty.")
    return str(value)


def slack(name: str) -> Any:
    """slack_sdk's webhook client."""
    return find(name, "Slack webhook")[1].get_client(sync_client=True)
