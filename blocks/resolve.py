"""A block's name as a ready adapter. Each adapter is imported only when it is needed, as its SDK is slow to import."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from towpath.blocks.kinds import Kind, check_loadable
from towpath.blocks.lookup import find
from towpath.errors import ConfigError

if TYPE_CHECKING:
    from towpath.databases.base import Database
    from towpath.databases.duckdb_file import DuckDbFile
    from towpath.sheets.base import Book
    from towpath.sources.base import Source
    from towpath.stores.base import Store
    from towpath.stores.s3 import S3Store
    from towpath.stores.sqs import SqsQueue


def store(name: str) -> Store:
    match find(name, "store"):
        case "gcs-bucket", block:
            from towpath.stores.gcs import GcsStore

            return GcsStore(block.gcp_credentials.get_cloud_storage_client(), block.bucket, block.bucket_folder)
        case "s3-bucket", block:
            return _s3(block, name)
        case _, block:
            from towpath.stores.local import LocalStore

            return LocalStore(Path(block.basepath or "."))


def _aws_client(credentials: Any, service: str, name: str) -> Any:
    from towpath.aws_errors import aws_errors

    with aws_errors(f"Signing in for `{name}`"):
        return credentials.get_client(service)


def _s3(block: Any, name: str) -> S3Store:
    from towpath.stores.s3 import S3Store

    return S3Store(_aws_client(block.credentials, "s3", name), block.bucket_name, block.bucket_folder)


def _duckdb_file(block: Any) -> DuckDbFile:
    from towpath.databases.duckdb_file import DuckDbFile

    return DuckDbFile(Path(block.path), block.memory_limit, block.wait_seconds)


def database(name: str) -> Database:
    """As a destination."""
    match find(name, "database"):
        case "bigquery-warehouse", block:
            from towpath.databases.bigquery_session import BigQuery

            return BigQuery(block.gcp_credentials.get_bigquery_client())
        case "redshift-warehouse", block:
            from towpath.blocks.connectors import postgres_login
            from towpath.databases.redshift_session import Redshift

            return Redshift(postgres_login(block.connector, "Redshift"), _s3(block.staging, name), block.iam_role)
        case "sqlalchemy-connector", block:
            from towpath.blocks.connectors import engine_of, postgres_login
            from towpath.databases.postgres_session import Postgres

            check_loadable(name, Kind("sqlalchemy-connector", engine_of(block)))
            return Postgres(postgres_login(block, "PostgreSQL"))
        case _, block:
            from towpath.databases.duckdb_session import DuckDb

            return DuckDb(_duckdb_file(block))


def source(name: str) -> Source:
    match find(name, "database"):
        case "bigquery-warehouse", block:
            from towpath.sources.bigquery_source import BigQuerySource

            return BigQuerySource(block.gcp_credentials.get_bigquery_client())
        case "redshift-warehouse", block:
            return _connector_source(block.connector, "Redshift")
        case "sqlalchemy-connector", block:
            return _connector_source(block)
        case _, block:
            from towpath.sources.duckdb_source import DuckDbSource

            return DuckDbSource(_duckdb_file(block))


def _connector_source(block: Any, engine: str | None = None) -> Source:
    from towpath.blocks import connectors

    match engine or connectors.engine_of(block):
        case "PostgreSQL" | "Redshift" as engine:
            from towpath.sources.postgres_source import PostgresSource

            return PostgresSource(connectors.postgres_login(block, engine))
        case "MySQL":
            from towpath.sources.mysql_source import MySqlSource

            return MySqlSource(connectors.mysql_parameters(block))
        case _:
            from towpath.sources.sqlalchemy_source import SqlAlchemySource

            return SqlAlchemySource(connectors.url_of(block), block.connect_args or {})


def queue(name: str) -> SqsQueue:
    from towpath.stores.sqs import SqsQueue

    _, block = find(name, "queue")
    return SqsQueue(_aws_client(block.credentials, "sqs", name), block.queue)


def workbook(name: str) -> Book:
    match find(name, "workbook"):
        case "google-sheet", block:
            from towpath.sheets.google_api import GoogleApi
            from towpath.sheets.google_book import GoogleBook

            credentials = block.credentials.get_credentials_from_service_account()
            return GoogleBook(GoogleApi(credentials, block.spreadsheet, block.endpoint))
        case _, block:
            from towpath.sheets.workbook import Workbook

            return Workbook(Path(block.path), block.wait_seconds)


def secret(name: str) -> str:
    value = find(name, "secret")[1].get()
    if value in (None, ""):
        raise ConfigError(f"The secret `{name}` is empty.")
    return str(value)


def slack(name: str) -> Any:
    """slack_sdk's webhook client."""
    return find(name, "Slack webhook")[1].get_client(sync_client=True)
