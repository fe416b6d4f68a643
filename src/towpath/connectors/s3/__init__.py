"""Amazon S3, and the SQS queue that gets its events."""

from towpath.core import Connector

connector = Connector("S3", "s3-bucket", "prefect_aws:S3Bucket", store="towpath.connectors.s3.store:S3Store.of")
sqs = Connector("SQS", "sqs-queue", "towpath.blocks.aws_types:SqsQueue", queue="towpath.connectors.s3.queue:SqsQueue")
