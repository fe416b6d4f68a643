"""An SQS queue, whose messages stay hidden from other runs for as long as this one holds them."""

import json
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from towpath.connectors.s3.errors import aws_errors
from towpath.connectors.s3.events import objects_in
from towpath.core import Message, Store, StoredObject
from towpath.errors import DataError, TowpathError, TransientError, counted

ROUND_MESSAGES = 1_000
_GATHERING_SECONDS = 1  # after a round's first message, when a call comes back short
_LEAST_VISIBILITY = 2
_BATCH = 10
_DEPTH = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]


class SqsQueue:
    def __init__(self, block: Any) -> None:
        queue = block.queue  # a name or a URL
        self.name = queue.rpartition("/")[2]
        self._held: dict[str, str] = {}  # each message's latest receipt
        with aws_errors(f"Opening the queue {self.name}"):
            self._client = client = block.credentials.get_client("sqs")
            self._url = queue if "://" in queue else client.get_queue_url(QueueName=queue)["QueueUrl"]
            self._settings = client.get_queue_attributes(QueueUrl=self._url, AttributeNames=["All"])["Attributes"]
        # No longer than ten minutes, or a killed run's messages would wait for hours.
        self._visibility = min(max(int(self._settings["VisibilityTimeout"]), _LEAST_VISIBILITY), 600)

    @property
    def depth(self) -> int:
        """How many messages it had when it was opened, with those that a run was holding."""
        return sum(int(self._settings[each]) for each in _DEPTH)

    @contextmanager
    def holding(self) -> Iterator[None]:
        done = threading.Event()

        def renew() -> None:
            while not done.wait(self._visibility / 3):
                with suppress(TowpathError):  # a message that slips away is loaded once all the same
                    self._in_batches("change_message_visibility", dict(self._held), VisibilityTimeout=self._visibility)

        (thread := threading.Thread(target=renew, daemon=True)).start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def receive(self, wait: int) -> list[Message]:
        """A round's messages. Every poll is a long one, since an empty short poll proves nothing."""
        found: list[Message] = []
        deadline = None
        while len(found) < ROUND_MESSAGES:
            with aws_errors(f"Reading the queue {self.name}"):
                batch = self._client.receive_message(
                    QueueUrl=self._url,
                    MaxNumberOfMessages=_BATCH,
                    VisibilityTimeout=self._visibility,
                    WaitTimeSeconds=1 if found else wait,
                ).get("Messages", [])
            for each in batch:
                if each["MessageId"] not in self._held:
                    found.append(Message(each["MessageId"], each["Body"]))
                self._held[each["MessageId"]] = each["ReceiptHandle"]
            deadline = deadline or time.monotonic() + _GATHERING_SECONDS
            if not batch or (len(batch) < _BATCH and time.monotonic() > deadline):
                break
        return found

    def uploads_in(self, message: Message, store: Store) -> Iterator[StoredObject]:
        return objects_in(message, store)

    def delete(self, messages: Sequence[Message]) -> None:
        if failed := self._in_batches("delete_message", {each.id: self._held[each.id] for each in messages}):
            raise TransientError(f"{counted(len(failed), 'message')} of {self.name} could not be deleted: {failed[0]}.")
        for each in messages:
            del self._held[each.id]

    def _in_batches(self, action: str, receipts: dict[str, str], **more: int) -> list[str]:
        """The codes of the entries that failed, which they can in a reply that says 200."""
        entries = [{"Id": str(at), "ReceiptHandle": each, **more} for at, each in enumerate(receipts.values())]
        call, failed = getattr(self._client, f"{action}_batch"), []
        with aws_errors(f"Calling {action} on the queue {self.name}"):
            for start in range(0, len(entries), _BATCH):
                failed += call(QueueUrl=self._url, Entries=entries[start : start + _BATCH]).get("Failed", [])
        return [each["Code"] for each in failed]

    def check(self) -> None:
        """Tries each permission. A made-up receipt is refused as an entry, which is after the call was allowed."""
        with aws_errors(f"Reading the queue {self.name}"):
            self._client.receive_message(QueueUrl=self._url, VisibilityTimeout=0, WaitTimeSeconds=0)
        self._in_batches("change_message_visibility", {"": "none"}, VisibilityTimeout=0)
        self._in_batches("delete_message", {"": "none"})
        self.refuse_dead_letters()

    def refuse_dead_letters(self) -> None:
        if "RedrivePolicy" not in self._settings:
            return
        arn = json.loads(self._settings["RedrivePolicy"])["deadLetterTargetArn"]
        *_, account, name = arn.split(":")
        with aws_errors(f"Looking into the dead-letter queue {name}"):
            url = self._client.get_queue_url(QueueName=name, QueueOwnerAWSAccountId=account)["QueueUrl"]
            counts = self._client.get_queue_attributes(QueueUrl=url, AttributeNames=_DEPTH)["Attributes"]
        if waiting := sum(int(counts[each]) for each in _DEPTH):
            raise DataError(
                f"The dead-letter queue {name} holds {counted(waiting, 'message')}, whose files may not be loaded. "
                f"Mend or delete those that are bad, then redrive: aws sqs start-message-move-task --source-arn {arn}"
            )
