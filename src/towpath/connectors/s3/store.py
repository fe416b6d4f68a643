"""An S3 bucket as a store."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, Self

from towpath.connectors.s3.errors import aws_errors
from towpath.core import Store, StoredObject
from towpath.errors import StalePlanError


class S3Store(Store):
    def __init__(self, client: Any, bucket: str, folder: str = "") -> None:
        self._client = client
        self._bucket = bucket
        self._folder = f"{folder.strip('/')}/".lstrip("/")
        self.root = f"s3://{bucket}/{self._folder}"

    @classmethod
    def of(cls, block: Any) -> Self:
        with aws_errors(f"Signing in for the bucket {block.bucket_name}"):
            return cls(block.credentials.get_client("s3"), block.bucket_name, block.bucket_folder)

    def list(self, prefix: str) -> Iterator[StoredObject]:
        with aws_errors(f"Listing {self.root}{prefix}"):
            listing = self._client.get_paginator("list_objects_v2")
            for page in listing.paginate(Bucket=self._bucket, Prefix=self._folder + prefix):
                for item in page.get("Contents", []):
                    key, version = item["Key"].removeprefix(self._folder), item["ETag"].strip('"')
                    yield StoredObject(key, item["Size"], version, item["LastModified"].timestamp())

    def fetch(self, listed: StoredObject, spare: Path) -> Path:
        stale = StalePlanError(f"{listed.key} changed after it was listed.")
        with aws_errors(f"Reading {self.root}{listed.key}", {"PreconditionFailed": stale, "NoSuchKey": stale}):
            # IfMatch pins the read without the extra permission that a version id needs.
            reply = self._client.get_object(
                Bucket=self._bucket, Key=self._folder + listed.key, IfMatch=f'"{listed.version}"'
            )
            with spare.open("wb") as file:
                shutil.copyfileobj(reply["Body"], file, 2**20)
        return spare

    @contextmanager
    def writing(self, key: str) -> Iterator[IO[bytes]]:
        with TemporaryFile() as file:
            yield file
            file.seek(0)
            with aws_errors(f"Writing {self.root}{key}"):
                self._client.upload_fileobj(file, self._bucket, self._folder + key)

    def delete(self, key: str) -> None:
        with aws_errors(f"Deleting {self.root}{key}"):
            self._client.delete_object(Bucket=self._bucket, Key=self._folder + key)
