"""A round of uploads: where each goes, which of them failed, and so which messages are done with."""

from collections.abc import Iterable, Sequence

from towpath.config.route_files import RouteMatch, Router
from towpath.core import Message, Queue, Store, StoredObject
from towpath.core.globs import selector
from towpath.errors import DataError, TowpathError


class Arrivals:
    def __init__(self, router: Router) -> None:
        self._router = router
        self._keys: dict[Message, list[str]] = {}
        self.routed: dict[RouteMatch, list[StoredObject]] = {}
        self.faults: dict[str, TowpathError] = {}  # by key, or by the id of a message that is no use

    def add(self, objects: Iterable[StoredObject]) -> None:
        for each in objects:
            try:
                self.routed.setdefault(self._router.match(each.key), []).append(each)
            except DataError as error:
                self.faults[each.key] = error

    def add_messages(self, queue: Queue, messages: Sequence[Message], store: Store, path: str) -> None:
        selects = selector(path)
        for message in messages:
            keys = self._keys[message] = [message.id]
            try:
                for found in queue.uploads_in(message, store):
                    if selects(found.key):
                        keys.append(found.key)
                        self.add([found])
            except DataError as error:
                self.faults[message.id] = error

    @property
    def finished(self) -> list[Message]:
        return [message for message, keys in self._keys.items() if self.faults.keys().isdisjoint(keys)]
