"""MySQL and MariaDB."""

from towpath.core.connector import Connector

connector = Connector(
    "MySQL",
    "sqlalchemy-connector",
    "prefect_sqlalchemy:SqlAlchemyConnector",
    source="towpath.connectors.mysql.source:from_block",
    drivers=("mysql", "mariadb"),
    dialect="mysql",
)
