"""What kind of thing a block is, and what that kind cannot do."""

from dataclasses import dataclass

from towpath.blocks.lookup import blocks_file, find
from towpath.errors import ConfigError

MODELS_ENGINES = ("BigQuery", "DuckDB")
MODELS_REFUSAL = "Models run on BigQuery and DuckDB. Give `database` a block of either."
_ENGINES = {"bigquery-warehouse": "BigQuery", "duckdb-database": "DuckDB", "redshift-warehouse": "Redshift"}


@dataclass(frozen=True)
class Kind:
    slug: str
    engine: str | None  # of a database, unless it depends on a variable that is not set


def kind_of(name: str, role: str) -> Kind:
    """A block in a blocks file is not built, so this needs none of its secrets and signs in nowhere."""
    if file := blocks_file():
        slug = file.type_in_role(name, role)
        return Kind(slug, file.engine_of(name) if slug == "sqlalchemy-connector" else _ENGINES.get(slug))
    from towpath.connectors.sqlalchemy.url import engine_of

    slug, block = find(name, role)
    return Kind(slug, engine_of(block) if slug == "sqlalchemy-connector" else _ENGINES.get(slug))


def check_loadable(name: str, kind: Kind) -> None:
    """Raises ConfigError for a database that can only be read."""
    if kind.slug == "sqlalchemy-connector" and kind.engine not in ("PostgreSQL", None):
        remedy = "Name it in a redshift-warehouse block" if kind.engine == "Redshift" else "It can only be a source"
        raise ConfigError(f"`{name}` is a {kind.engine} login, which cannot be loaded into. {remedy}.")
