"""Amazon Redshift. A bare login can only be read, since loading also needs a bucket."""

from functools import partial

from towpath.connectors.postgres import check_name_lengths
from towpath.core import Connector

connector = Connector(
    "Redshift",
    "redshift-warehouse",
    "towpath.blocks.aws_types:RedshiftWarehouse",
    source="towpath.connectors.redshift.source:from_block",
    destination="towpath.connectors.redshift.destination:Redshift",
    dialect="redshift",
    check_names=partial(check_name_lengths, "Redshift"),
)
login = Connector(
    "Redshift",
    "sqlalchemy-connector",
    "prefect_sqlalchemy:SqlAlchemyConnector",
    source="towpath.connectors.redshift.source:from_login",
    hosts=(".redshift.amazonaws.com", ".redshift-serverless.amazonaws.com"),
    drivers=("redshift",),
    not_a_destination="Name it in a redshift-warehouse block.",
    dialect="redshift",
)
