"""A Google Cloud Storage bucket as a store."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from google.api_core.exceptions import NotFound, PreconditionFailed
from google.cloud.storage.exceptions import DataCorruption
from google.cloud.storage.retry import DEFAULT_RETRY

from towpath.connectors.google_errors import google_errors
from towpath.core import Store, StoredObject
from towpath.errors import StalePlanError, TransientError

_RETRY = DEFAULT_RETRY.with_timeout(20)  # the task retries too


class GcsStore(Store):
    def __init__(self, client: Any, bucket: str, folder: str = "") -> None:
        self._bucket = client.bucket(bucket)
        self._folder = f"{folder.strip('/')}/".lstrip("/")
        self.root = f"gs://{bucket}/{self._folder}"

    def list(self, prefix: str) -> Iterator[StoredObject]:
        with google_errors(f"Listing {self.root}{prefix}"):
            fields = "items(name,size,generation,timeCreated),nextPageToken"
            for blob in self._bucket.list_blobs(prefix=self._folder + prefix, fields=fields, retry=_RETRY):
                changed_at = blob.time_created.timestamp() if blob.time_created else 0  # of this generation
                yield StoredObject(blob.name.removeprefix(self._folder), blob.size, str(blob.generation), changed_at)

    def fetch(self, listed: StoredObject, spare: Path) -> Path:
        with google_errors(f"Reading {self.root}{listed.key}"), _pinned(listed), spare.open("wb") as file:
            blob = self._bucket.blob(self._folder + listed.key, generation=int(listed.version))
            # Raw, or an object with `Content-Encoding: gzip` arrives unpacked and without its checksum.
            blob.download_to_file(file, raw_download=True, retry=_RETRY)
        return spare

    @contextmanager
    def writing(self, key: str) -> Iterator[IO[bytes]]:
        with TemporaryFile() as file:
            yield file
            blob, size = self._bucket.blob(self._folder + key), file.seek(0, 2)
            with google_errors(f"Writing {self.root}{key}"):
                try:
                    blob.upload_from_file(file, rewind=True, size=size, retry=_RETRY, timeout=600)
                except DataCorruption:
                    raise TransientError(f"{key} was damaged on its way to {self.root}.") from None

    def delete(self, key: str) -> None:
        with google_errors(f"Deleting {self.root}{key}"):
            self._bucket.blob(self._folder + key).delete(retry=_RETRY)


@contextmanager
def _pinned(listed: StoredObject) -> Iterator[None]:
    try:
        yield
    except NotFound, PreconditionFailed:
        raise StalePlanError(f"{listed.key} changed after it was listed.") from None
    except DataCorruption:
        raise TransientError(f"{listed.key} was damaged on its way here.") from None


def from_block(block: Any) -> GcsStore:
    return GcsStore(block.gcp_credentials.get_cloud_storage_client(), block.bucket, block.bucket_folder)
