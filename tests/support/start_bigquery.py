"""Starts local-bigquery, in its own environment, with its DuckDB extension from a wheel instead of a download."""

from importlib.resources import files
from pathlib import Path

import duckdb
from local_bigquery.cli import main
from local_bigquery.jobs import load
from local_bigquery.sql.dialect import FUNCTIONS

connect = duckdb.connect
extensions = Path.cwd() / "extensions"
with connect() as probe:
    folder = extensions / f"v{duckdb.__version__}" / probe.execute("PRAGMA platform").fetchone()[0]
folder.mkdir(parents=True)
extension = next(Path(str(files("duckdb_extension_ducklake"))).rglob("*.duckdb_extension"))
(folder / extension.name).symlink_to(extension)


def connect_offline(*arguments, config=None, **options):
    connection = connect(
        *arguments, config={"extension_directory": str(extensions), "autoinstall_known_extensions": False}, **options
    )
    for name, value in (config or {}).items():
        connection.execute(f"SET GLOBAL {name} = '{value}'")
    return connection


FUNCTIONS[:] = [path for path in FUNCTIONS if path.stem != "geography"]  # which would download another
load._decoded = lambda sql, field: sql  # it would take Parquet's bytes for base64, as it rightly does a CSV's
duckdb.connect = connect_offline
main()
