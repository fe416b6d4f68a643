"""The objects that a run loads, in units of work."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from towpath.core.store import Fetched, Store, StoredObject, fetch
from towpath.core.summary import Outcome
from towpath.writing.state_tables import Loaded, LoadState

BUNDLE_BYTES = 256 * 2**20
BUNDLE_OBJECTS = 1_000
DOWNLOADS = 8


class Plan:
    """Either an outcome, when there is nothing to do, or the objects to load."""

    def __init__(
        self,
        record: LoadState,
        objects: Sequence[StoredObject] = (),
        outcome: Outcome | None = None,
        notes: Sequence[str] = (),
    ) -> None:
        self.record = record
        self.objects = objects
        self.outcome = outcome
        self.notes = notes

    def bundles(self) -> Iterator["Bundle"]:
        objects: list[StoredObject] = []
        size = 0
        for each in self.objects:
            if objects and (size + each.size > BUNDLE_BYTES or len(objects) == BUNDLE_OBJECTS):
                yield Bundle(objects)
                objects, size = [], 0
            objects.append(each)
            size += each.size
        yield Bundle(objects)


class Bundle:
    """The unit of work: many small objects, or one large one."""

    def __init__(self, objects: Sequence[StoredObject], files: Sequence[Fetched] = ()) -> None:
        self.objects = objects
        self.files = files

    def __str__(self) -> str:
        first = self.objects[0].key if self.objects else "no files"
        return f"{first} and {len(self.objects) - 1:,} more" if len(self.objects) > 1 else first

    def fetched(self, store: Store, scratch: Path) -> "Bundle":
        with ThreadPoolExecutor(1 if store.root.startswith("file:") else DOWNLOADS) as pool:
            return Bundle(self.objects, list(pool.map(lambda each: fetch(store, each, scratch), self.objects)))

    def discard(self, scratch: Path) -> None:
        for file in self.files:
            if file.path.parent == scratch:
                file.path.unlink()


def as_loaded(store: Store, file: Fetched) -> Loaded:
    return Loaded(store.root + file.listed.key, file.listed.key, file.listed.size, file.listed.version, file.digest)


def each_fetched(store: Store, objects: Sequence[StoredObject], scratch: Path) -> Iterator[Fetched]:
    """A bundle at a time, so each file is on the disk only until the next is asked for."""
    for bundle in Plan(LoadState(), objects).bundles() if objects else ():
        bundle = bundle.fetched(store, scratch)
        yield from bundle.files
        bundle.discard(scratch)
