"""The interfaces of a store of files, and of the queue that tells of its uploads."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import IO, Protocol

import xxhash

from towpath.core.globs import fixed_start, selector
from towpath.errors import TowpathError


@dataclass(frozen=True)
class StoredObject:
    key: str
    size: int
    version: str  # differs whenever the bytes may have
    changed_at: float = field(default=0, compare=False)  # in seconds from 1970; 0 where it is not known


class Store(ABC):
    """A folder or a bucket. A method raises TransientError if a retry may succeed, and otherwise DataError."""

    root: str  # With a key after it, this names an object whatever the block is called: gs://bucket/folder/
    is_local = False  # whether its files are on this machine, so that nothing is downloaded
    writes_in_place = False  # whether a file can be listed before it is whole

    @abstractmethod
    def list(self, prefix: str) -> Iterator[StoredObject]:
        """Yield every object whose key starts with the prefix, in any order."""

    @abstractmethod
    def fetch(self, listed: StoredObject, spare: Path) -> Path:
        """Return a local file with the listed version's bytes, which is `spare` if they must be downloaded.

        Raise StalePlanError if that version is gone.
        """

    @abstractmethod
    def writing(self, key: str) -> AbstractContextManager[IO[bytes]]:
        """Open a file that becomes the object, whole, when the block ends. If the block raises, nothing changes."""

    @abstractmethod
    def delete(self, key: str) -> None:
        """Delete the object, which exists."""


@dataclass(frozen=True)
class Message:
    id: str
    body: str


class Queue(Protocol):
    name: str

    @property
    def depth(self) -> int: ...

    def holding(self) -> AbstractContextManager[None]:
        """Keep the messages that are received during the block hidden from other runs."""

    def receive(self, wait: int) -> list[Message]: ...

    def uploads_in(self, message: Message, store: Store) -> Iterator[StoredObject]:
        """Yield the store's objects that the message names. Raise DataError if it is about anything else."""

    def delete(self, messages: Sequence[Message]) -> None: ...

    def check(self) -> None:
        """Try each permission."""

    def refuse_dead_letters(self) -> None: ...


def file_version(path: Path | os.DirEntry[str]) -> str:
    # ctime moves even when a copy keeps the modification time.
    status = path.stat()
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


@dataclass(frozen=True)
class Fetched:
    """An object on the local disk."""

    listed: StoredObject
    path: Path
    digest: str
    stamp: str  # of the local file, which is read in place and so must not change under the parser

    def is_intact(self) -> bool:
        return self.path.exists() and file_version(self.path) == self.stamp


def fetch(store: Store, listed: StoredObject, scratch: Path) -> Fetched:
    try:
        path = store.fetch(listed, scratch / xxhash.xxh3_128_hexdigest(listed.key.encode()))
    except TowpathError as error:
        error.file = listed.key
        raise
    stamp, digest = file_version(path), xxhash.xxh3_128()
    with path.open("rb", buffering=0) as file:
        while block := file.read(2**20):
            digest.update(block)
    return Fetched(listed, path, digest.hexdigest(), stamp)


def matching(store: Store, path: str) -> list[StoredObject]:
    """List the objects that the path selects, in name order."""
    selects = selector(path)
    return sorted((each for each in store.list(fixed_start(path)) if selects(each.key)), key=attrgetter("key"))


def current(store: Store, key: str) -> StoredObject | None:
    return next((each for each in store.list(key) if each.key == key), None)
