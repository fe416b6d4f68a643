"""DuckDB."""

from towpath.core import Connector

connector = Connector(
    "DuckDB",
    "duckdb-database",
    "towpath.blocks.types:DuckDbDatabase",
    source="towpath.connectors.duckdb.source:DuckDbSource",
    destination="towpath.connectors.duckdb.destination:DuckDb",
    local_path="path",
    dialect="duckdb",
    runs_models=True,
)
