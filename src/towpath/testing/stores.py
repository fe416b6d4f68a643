"""What every store must do."""

import time
import uuid
from contextlib import suppress
from dataclasses import dataclass

from towpath.core import Store, StoredObject
from towpath.errors import StalePlanError
from towpath.testing.contract import Failures, expect, raises, tried
from towpath.util.scratch import scratch_folder


@dataclass(frozen=True)
class ScratchFolder:
    store: Store
    prefix: str

    def put(self, name: str, data: bytes) -> None:
        with self.store.writing(self.prefix + name) as file:
            file.write(data)

    def listing(self, start: str = "") -> list[StoredObject]:
        return sorted(self.store.list(self.prefix + start), key=lambda each: each.key)

    def read(self, listed: StoredObject) -> bytes:
        with scratch_folder() as folder:
            return self.store.fetch(listed, folder / "file").read_bytes()


def _round_trip(folder: ScratchFolder) -> None:
    """An object is listed by any start of its key, and read back byte for byte."""
    names = ["a b.csv", "a_% é+.csv", "ab", "b"]
    for name in names:
        folder.put(name, name.encode() + bytes(range(256)))
    found = folder.listing("a")
    expect([(each.key, each.size) for each in found], [(folder.prefix + n, len(n.encode()) + 256) for n in names[:3]])
    expect(list(map(folder.read, found)), [name.encode() + bytes(range(256)) for name in names[:3]])
    expect(folder.listing("a_"), found[1:2])


def _versions(folder: ScratchFolder) -> None:
    """An overwritten object has a new version, and the old version is never read with the new bytes."""
    folder.put("a", b"old")
    (old,) = folder.listing()
    time.sleep(0.02)  # A version may be a time.
    folder.put("a", b"new")
    expect(folder.listing()[0].version == old.version, False)
    with suppress(StalePlanError):
        expect(folder.read(old), b"old")


def _failed_write(folder: ScratchFolder) -> None:
    """A write that fails leaves the object as it was."""
    folder.put("a", b"old")
    with raises(ZeroDivisionError), folder.store.writing(folder.prefix + "a") as file:
        file.write(b"half")
        raise ZeroDivisionError
    expect(list(map(folder.read, folder.listing())), [b"old"])


def _deletion(folder: ScratchFolder) -> None:
    """A deleted object is not listed, and reading it makes the run plan again."""
    folder.put("a", b"old")
    (old,) = folder.listing()
    folder.store.delete(old.key)
    expect(folder.listing(), [])
    with raises(StalePlanError):
        folder.read(old)


def check_store(store: Store) -> Failures:
    """Try each case under a hidden prefix, which no pipeline reads, and delete what it wrote."""
    for case in (_round_trip, _versions, _failed_write, _deletion):
        folder = ScratchFolder(store, f".towpath-selftest-{uuid.uuid4().hex[:8]}-")
        try:
            yield tried(case, folder)
        finally:
            for each in folder.listing():
                store.delete(each.key)
