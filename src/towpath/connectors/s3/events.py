"""What a queue message says was uploaded: straight from S3, through SNS, or through EventBridge."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote_plus

from towpath.core import Message, Store, StoredObject
from towpath.core.store import current
from towpath.errors import DataError


@dataclass(frozen=True)
class _Upload:
    bucket: str
    keys: tuple[str, ...]  # its spellings, where the event leaves the encoding in doubt
    size: int
    etag: str


def objects_in(message: Message, store: Store) -> Iterator[StoredObject]:
    try:
        uploads = _uploads_in(message.body)
    except ValueError:
        raise DataError(f"Message {message.id} is no S3 event.", message.body[:200]) from None
    stray = None
    for upload in uploads:
        if not store.root.startswith(bucket := f"s3://{upload.bucket}/"):
            stray = bucket + upload.keys[0]
        elif found := _named(upload, store, store.root.removeprefix(bucket)):
            yield found
    if stray:
        raise DataError(
            f"Message {message.id} is about {stray}, but the source is {store.root}. "
            "Give each bucket a queue of its own."
        )


def _uploads_in(body: str) -> list[_Upload]:
    """Test events and events of other kinds name none. Raises ValueError if the message is no S3 event."""
    try:
        event = json.loads(body)
        if event.get("Type") == "Notification":
            event = json.loads(event["Message"])
        if event.get("Event") == "s3:TestEvent":
            return []
        if event.get("source") == "aws.s3":
            return [_upload(event["detail"], raw=True)] if event["detail-type"] == "Object Created" else []
        records = [(each["eventName"].removeprefix("s3:"), each["s3"]) for each in event["Records"]]
        return [_upload(detail, raw=False) for name, detail in records if name.startswith("ObjectCreated")]
    except (KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError from error


def _upload(detail: Any, *, raw: bool) -> _Upload:
    found = detail["object"]
    keys = dict.fromkeys([found["key"]] * raw + [unquote_plus(found["key"])])
    etag = found.get("eTag") or found.get("etag") or ""
    return _Upload(detail["bucket"]["name"], tuple(keys), int(found.get("size", 0)), etag.strip('"'))


def _named(upload: _Upload, store: Store, folder: str) -> StoredObject | None:
    """Return the object, or None if it is outside the block's folder."""
    meant = [
        StoredObject(key[len(folder) :], upload.size, upload.etag) for key in upload.keys if key.startswith(folder)
    ]
    if len(meant) > 1:
        there = [found for each in meant if (found := current(store, each.key))]
        key = next((each.key for each in there if each.version == upload.etag), (there or meant)[0].key)
        meant = [each for each in meant if each.key == key]
    return meant[0] if meant else None
