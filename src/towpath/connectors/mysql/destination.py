"""MySQL and MariaDB as destinations."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from pymysql.constants import CLIENT

from towpath.connectors.mysql import check_names
from towpath.connectors.mysql.connection import LoadConnection
from towpath.connectors.mysql.dialect import MySqlDialect
from towpath.connectors.mysql.login import connected, mysql_parameters
from towpath.connectors.mysql.session import MySqlSession
from towpath.core import Database, Target
from towpath.errors import ConfigError, TowpathError


class MySql(Database):
    dialect = MySqlDialect()
    rolls_back_alter = False

    def __init__(self, block: Any) -> None:
        self._parameters = mysql_parameters(block)
        self._parameters["client_flag"] = self._parameters.get("client_flag", 0) | CLIENT.LOCAL_FILES

    def full_name(self, table: str) -> str:
        if "." in table:
            return table
        if not (database := self._parameters.get("database")):
            raise ConfigError(f"destination.table: write `{table}` as database.table, or give its block a `database`.")
        return f"{database}.{table}"

    @contextmanager
    def session(self, target: Target, *, writing: bool = True) -> Iterator[MySqlSession]:
        check_names(target.name, ())
        with connected(self._parameters) as connection:
            session = MySqlSession(LoadConnection(connection, f"Loading {target.name}"), target, writing=writing)
            try:
                yield session
            except Exception:  # A run that is being stopped does not wait for this. The next load does it.
                with suppress(TowpathError):
                    session.clean_up()
                raise
            with suppress(TowpathError):
                session.clean_up()
