"""The block types that towpath can use. A class is imported only when needed, since a cloud SDK takes a second."""

from __future__ import annotations

import warnings
from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from prefect.blocks.core import Block

ROLES = {
    "store": {
        "local-file-system": "prefect.filesystems:LocalFileSystem",
        "gcs-bucket": "prefect_gcp:GcsBucket",
        "s3-bucket": "prefect_aws:S3Bucket",
    },
    "database": {
        "duckdb-database": "towpath.blocks.types:DuckDbDatabase",
        "bigquery-warehouse": "prefect_gcp:BigQueryWarehouse",
        "sqlalchemy-connector": "prefect_sqlalchemy:SqlAlchemyConnector",
        "redshift-warehouse": "towpath.blocks.aws_types:RedshiftWarehouse",
    },
    "workbook": {
        "excel-workbook": "towpath.blocks.types:ExcelWorkbook",
        "google-sheet": "towpath.blocks.google_types:GoogleSheet",
    },
    "queue": {"sqs-queue": "towpath.blocks.aws_types:SqsQueue"},
    "Slack webhook": {"slack-incoming-webhook": "prefect_slack:SlackWebhook"},
    "secret": {"secret": "prefect.blocks.system:Secret"},
    "credentials": {
        "gcp-credentials": "prefect_gcp:GcpCredentials",
        "aws-credentials": "prefect_aws:AwsCredentials",
        "minio-credentials": "prefect_aws:MinIOCredentials",
    },
}
TYPES = {slug: path for types in ROLES.values() for slug, path in types.items()}
# prefect-gcp opens a connection that is never used here, and Google's client warns that it would be slow.
warnings.filterwarnings("ignore", "Cannot create a BigQuery Storage client")


def block_class(slug: str) -> type[Block]:
    found: type[Block] = resolve_name(TYPES[slug])
    return found


def role_of(slug: str) -> str:
    return next(role for role, types in ROLES.items() if slug in types)
