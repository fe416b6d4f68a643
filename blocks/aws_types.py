"""towpath's own block types for AWS. They are apart from the others, since importing the AWS SDK takes a second."""

from prefect.blocks.core import Block
from prefect_aws import AwsCredentials, S3Bucket
from prefect_sqlalchemy import SqlAlchemyConnector
from pydantic import Field


class RedshiftWarehouse(Block):
    """A Redshift database, and the bucket through which rows are loaded into it."""

    _block_type_name = "Redshift Warehouse"
    _block_type_slug = "redshift-warehouse"

    connector: SqlAlchemyConnector = Field(description="The login.")
    staging: S3Bucket = Field(description="A bucket in the cluster's region. Files go under .towpath/redshift/.")
    iam_role: str = Field(default="default", description="The ARN of the role with which Redshift reads the bucket.")


class SqsQueue(Block):
    """The queue that gets a bucket's events."""

    _block_type_name = "SQS Queue"
    _block_type_slug = "sqs-queue"

    queue: str = Field(description="Its name or URL.")
    credentials: AwsCredentials = Field(default_factory=AwsCredentials, description="By default, the environment's.")
