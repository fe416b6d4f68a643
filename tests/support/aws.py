"""Clients and blocks for moto."""

import json
import uuid
from urllib.parse import quote_plus

import boto3


class Aws:
    def __init__(self, url):
        keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy", "region_name": "us-east-1"}
        self.s3, self.sqs = (boto3.client(service, endpoint_url=url, **keys) for service in ("s3", "sqs"))
        self.credentials = {"type": "aws-credentials", **keys, "aws_client_parameters": {"endpoint_url": url}}

    def new_bucket(self):
        self.s3.create_bucket(Bucket=(name := uuid.uuid4().hex))
        return name

    def keys(self, bucket):
        return [each["Key"] for each in self.s3.list_objects_v2(Bucket=bucket).get("Contents", [])]


class Uploads:
    """A bucket whose events go to a queue, which has a dead-letter queue."""

    def __init__(self, aws, visibility=30):
        self.s3, self.sqs, self.bucket = aws.s3, aws.sqs, aws.new_bucket()
        self.dead_letters = self.sqs.create_queue(QueueName=f"{self.bucket}-dead")["QueueUrl"]
        redrive = {"deadLetterTargetArn": self._attributes(self.dead_letters)["QueueArn"], "maxReceiveCount": 50}
        settings = {"VisibilityTimeout": str(visibility), "RedrivePolicy": json.dumps(redrive)}
        self.url = self.sqs.create_queue(QueueName=self.bucket, Attributes=settings)["QueueUrl"]
        events = {
            "QueueArn": self._attributes(self.url)["QueueArn"],
            "Events": ["s3:ObjectCreated:*", "s3:ObjectRemoved:*"],
        }
        self.s3.put_bucket_notification_configuration(
            Bucket=self.bucket, NotificationConfiguration={"QueueConfigurations": [events]}
        )
        self.blocks = {
            "aws": aws.credentials,
            "uploads": {"type": "s3-bucket", "bucket_name": self.bucket, "credentials": "aws"},
            "upload-events": {"type": "sqs-queue", "queue": self.bucket, "credentials": "aws"},
        }

    def _attributes(self, url):
        return self.sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]

    def put(self, key, content):
        """Gives the event's record, to be sent again."""
        content = content.encode() if isinstance(content, str) else content
        etag = self.s3.put_object(Bucket=self.bucket, Key=key, Body=content)["ETag"].strip('"')
        found = {"key": quote_plus(key), "size": len(content), "eTag": etag}
        return {"eventName": "ObjectCreated:Put", "s3": {"bucket": {"name": self.bucket}, "object": found}}

    def send(self, body):
        self.sqs.send_message(QueueUrl=self.url, MessageBody=body if isinstance(body, str) else json.dumps(body))

    def purge(self):
        while batch := self.sqs.receive_message(QueueUrl=self.url, MaxNumberOfMessages=10).get("Messages"):
            for each in batch:
                self.sqs.delete_message(QueueUrl=self.url, ReceiptHandle=each["ReceiptHandle"])

    def count(self, *kinds):
        return sum(int(self._attributes(self.url)[f"ApproximateNumberOfMessages{each}"]) for each in kinds)

    @property
    def queued(self):
        return self.count("", "NotVisible")
