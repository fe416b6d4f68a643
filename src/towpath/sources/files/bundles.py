"""The objects that a run loads, in units of work."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from towpath.core import Fetched, Loaded, Store, StoredObject
from towpath.core.store import fetch
from towpath.util.scratch import scratch_folder

BUNDLE_BYTES = 256 * 2**20
BUNDLE_OBJECTS = 1_000
DOWNLOADS = 8


class Bundle:
    """The unit of work: many small objects, or one large one."""

    def __init__(self, objects: Sequence[StoredObject], files: Sequence[Fetched] = ()) -> None:
        self.objects = objects
        self.files = files

    def __str__(self) -> str:
        first = self.objects[0].key if self.objects else "no files"
        return f"{first} and {len(self.objects) - 1:,} more" if len(self.objects) > 1 else first

    def fetched(self, store: Store, scratch: Path) -> Bundle:
        with ThreadPoolExecutor(1 if store.is_local else DOWNLOADS) as pool:
            return Bundle(self.objects, list(pool.map(lambda each: fetch(store, each, scratch), self.objects)))


def bundles_of(objects: Sequence[StoredObject]) -> list[Bundle]:
    """There is always at least one, so that a load of no files can still empty its table."""
    bundles: list[list[StoredObject]] = [[]]
    size = 0
    for each in objects:
        if bundles[-1] and (size + each.size > BUNDLE_BYTES or len(bundles[-1]) == BUNDLE_OBJECTS):
            bundles.append([])
            size = 0
        bundles[-1].append(each)
        size += each.size
    return list(map(Bundle, bundles))


def as_loaded(store: Store, file: Fetched) -> Loaded:
    return Loaded(store.root + file.listed.key, file.listed.key, file.listed.size, file.listed.version, file.digest)


def each_fetched(store: Store, objects: Sequence[StoredObject]) -> Iterator[Fetched]:
    """Fetch a bundle at a time. Its files stay on the disk only until the next bundle is needed."""
    for bundle in bundles_of(objects) if objects else ():
        with scratch_folder() as scratch:
            yield from bundle.fetched(store, scratch).files
