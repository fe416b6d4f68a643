"""The URL of a SqlAlchemyConnector block."""

from typing import Any

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError
lazy from prefect_sqlalchemy import ConnectionComponents

from towpath.errors import ConfigError


def components(url: str, where: str) -> dict[str, Any]:
    """Prefect keeps a password secret only when it has a field of its own."""
    try:
        found = make_url(url)
    except ArgumentError, ValueError:
        raise ConfigError(f"{where}: connection_info: is not a SQLAlchemy URL") from None
    return {"driver": found.drivername, "query": dict(found.query), **found.translate_connect_args()}


def url_of(block: Any) -> URL:
    given = block.connection_info
    url: URL = given.create_url() if isinstance(given, ConnectionComponents) else make_url(given)
    return url
