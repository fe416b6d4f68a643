"""What a queue message says was uploaded: straight from S3, through SNS, or through EventBridge."""

import json
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote_plus


@dataclass(frozen=True)
class Upload:
    bucket: str
    keys: tuple[str, ...]  # its spellings, where the event leaves the encoding in doubt
    size: int
    etag: str


def uploads_in(body: str) -> list[Upload]:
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


def _upload(detail: Any, *, raw: bool) -> Upload:
    found = detail["object"]
    keys = dict.fromkeys([found["key"]] * raw + [unquote_plus(found["key"])])
    etag = found.get("eTag") or found.get("etag") or ""
    return Upload(detail["bucket"]["name"], tuple(keys), int(found.get("size", 0)), etag.strip('"'))
