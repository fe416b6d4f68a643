"""Any other database that SQLAlchemy has a driver for."""

from towpath.core import Connector

connector = Connector(
    "SQLAlchemy",
    "sqlalchemy-connector",
    "prefect_sqlalchemy:SqlAlchemyConnector",
    source="towpath.connectors.sqlalchemy.source:from_block",
)
