"""A round of uploads: where each goes, which of them failed, and so which messages are done with."""

from collections.abc import Iterable, Sequence

from towpath.config.routing import RouteMatch, Router
from towpath.connectors.s3.events import Upload, uploads_in
from towpath.connectors.s3.queue import Message
from towpath.core.store import Store, StoredObject, current, selector
from towpath.errors import DataError, TowpathError


class Arrivals:
    def __init__(self, router: Router) -> None:
        self._router = router
        self._keys: dict[Message, list[str]] = {}
        self.ways: dict[RouteMatch, list[StoredObject]] = {}
        self.faults: dict[str, TowpathError] = {}  # by key, or by the id of a message that is no use

    def add(self, objects: Iterable[StoredObject]) -> None:
        for each in objects:
            try:
                self.ways.setdefault(self._router.way(each.key), []).append(each)
            except DataError as error:
                self.faults[each.key] = error

    def add_messages(self, messages: Sequence[Message], store: Store, path: str) -> None:
        selects = selector(path)
        for message in messages:
            keys = self._keys[message] = [message.id]
            try:
                uploads = uploads_in(message.body)
            except ValueError:
                self.faults[message.id] = DataError(f"Message {message.id} is no S3 event.", message.body[:200])
                continue
            for upload in uploads:
                if not store.root.startswith(bucket := f"s3://{upload.bucket}/"):
                    self.faults[message.id] = DataError(
                        f"Message {message.id} is about {bucket}{upload.keys[0]}, but the source is {store.root}. "
                        "Give each bucket a queue of its own."
                    )
                elif (found := _named(upload, store, store.root.removeprefix(bucket))) and selects(found.key):
                    keys.append(found.key)
                    self.add([found])

    @property
    def finished(self) -> list[Message]:
        return [message for message, keys in self._keys.items() if self.faults.keys().isdisjoint(keys)]


def _named(upload: Upload, store: Store, folder: str) -> StoredObject | None:
    """None if it is outside the block's folder."""
    meant = [
        StoredObject(key[len(folder) :], upload.size, upload.etag) for key in upload.keys if key.startswith(folder)
    ]
    if len(meant) > 1:
        there = [found for each in meant if (found := current(store, each.key))]
        key = next((each.key for each in there if each.version == upload.etag), (there or meant)[0].key)
        meant = [each for each in meant if each.key == key]
    return meant[0] if meant else None
