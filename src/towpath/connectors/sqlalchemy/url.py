"""What a SqlAlchemyConnector block says, in the words of the driver that towpath uses for that database."""

from typing import TYPE_CHECKING, Any

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from towpath.errors import ConfigError

if TYPE_CHECKING:
    from towpath.connectors.postgres.login import PostgresLogin

_REDSHIFT_HOSTS = (".redshift.amazonaws.com", ".redshift-serverless.amazonaws.com")


def components(url: str, where: str) -> dict[str, Any]:
    """Prefect keeps a password secret only when it has a field of its own."""
    try:
        found = make_url(url)
    except (ArgumentError, ValueError):
        raise ConfigError(f"{where}: connection_info: is not a SQLAlchemy URL") from None
    return {"driver": found.drivername, "query": dict(found.query), **found.translate_connect_args()}


def url_of(block: Any) -> URL:
    from prefect_sqlalchemy import ConnectionComponents

    given = block.connection_info
    url: URL = given.create_url() if isinstance(given, ConnectionComponents) else make_url(given)
    return url


def engine_of(block: Any) -> str:
    url = url_of(block)
    return engine_at(url.drivername, url.host or "")


def engine_at(driver: str, host: str) -> str:
    backend = driver.partition("+")[0]
    if backend == "redshift" or host.endswith(_REDSHIFT_HOSTS):
        return "Redshift"
    names = {"postgresql": "PostgreSQL", "postgres": "PostgreSQL", "mysql": "MySQL", "mariadb": "MySQL"}
    return names.get(backend, backend)


def postgres_login(block: Any, engine: str) -> "PostgresLogin":
    from towpath.connectors.postgres.login import PostgresLogin

    url = url_of(block)
    given = url.translate_connect_args(username="user", database="dbname")
    return PostgresLogin(engine, {**given, **url.query, **(block.connect_args or {})})


def mysql_parameters(block: Any) -> dict[str, Any]:
    url = url_of(block).set(drivername="mysql+pymysql")
    _, given = url.get_dialect()().create_connect_args(url)
    return {name: _meant(name, value) for name, value in {**given, **(block.connect_args or {})}.items()}


def _meant(name: str, value: Any) -> Any:
    """A blocks file gives every value as text, and to PyMySQL "false" is true."""
    if isinstance(value, dict):
        return {key: _meant(key, each) for key, each in value.items()}
    if not isinstance(value, str) or name in ("user", "password", "database", "host"):
        return value
    return int(value) if value.isdecimal() else {"true": True, "false": False}.get(value.lower(), value)
