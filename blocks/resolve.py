"""A block's name as a ready adapter."""

import os
from pathlib import Path
from typing import Any

from towpath.blocks.catalog import ROLES
from towpath.blocks.file import BlocksFile
from towpath.databases.base import Database
from towpath.errors import ConfigError
from towpath.stores.base import Store

# In the environment, so that a hook finds the file too, even in the process that outlives a crash.
BLOCKS_FILE = "TOWPATH_BLOCKS"


def _block(name: str, role: str) -> tuple[str, Any]:
    if path := os.environ.get(BLOCKS_FILE):
        file = BlocksFile(Path(path))
        if (slug := file.type_of(name)) not in ROLES[role]:
            raise ConfigError(f"{path}: `{name}` is a {slug}, but must be a {role}: {', '.join(ROLES[role])}.")
        return slug, file.block(name)
    from towpath.blocks.server import load_saved

    block = load_saved(name, role)
    return block.get_block_type_slug(), block


def store(name: str) -> Store:
    match _block(name, "store"):
        case "gcs-bucket", block:
            from towpath.stores.gcs import GcsStore

            return GcsStore(block.gcp_credentials.get_cloud_storage_client(), block.bucket, block.bucket_folder)
        case "s3-bucket", block:
            from towpath.aws_errors import aws_errors
            from towpath.stores.s3 import S3Store

            with aws_errors(f"Signing in for `{name}`"):
                return S3Store(block.credentials.get_client("s3"), block.bucket_name, block.bucket_folder)
        case _, block:
            from towpath.stores.local import LocalStore

            return LocalStore(Path(block.basepath or "."))


def database(name: str) -> Database:
    match _block(name, "database"):
        case "bigquery-warehouse", block:
            from towpath.databases.bigquery_session import BigQuery

            return BigQuery(block.gcp_credentials.get_bigquery_client())
        case _, block:
            from towpath.databases.duckdb_file import DuckDbFile
            from towpath.databases.duckdb_session import DuckDb

            return DuckDb(DuckDbFile(Path(block.path), block.memory_limit, block.wait_seconds))


def secret(name: str) -> str:
    value = _block(name, "secret")[1].get()
    if value in (None, ""):
        raise ConfigError(f"The secret `{name}` is empty.")
    return str(value)


def slack(name: str) -> Any:
    """slack_sdk's webhook client."""
    return _block(name, "Slack webhook")[1].get_client(sync_client=True)
