"""What a store offers, and how a pipeline's `path` picks objects from it."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import IO, Protocol

import xxhash

from towpath.errors import ConfigError

_HIDDEN = re.compile(r"/\.|/~\$")
_UNFINISHED = (".part", ".partial", ".filepart", ".crdownload", ".tmp")


@dataclass(frozen=True)
class StoredObject:
    key: str
    size: int
    version: str  # differs whenever the bytes may have
    changed_at: float = field(default=0, compare=False)  # in seconds from 1970; 0 where it is not known


class Store(Protocol):
    root: str  # with a key after it, names an object whatever the block is called: gs://bucket/folder/

    def list(self, prefix: str) -> Iterator[StoredObject]:
        """Every object whose key starts with the prefix, in any order."""

    def fetch(self, listed: StoredObject, spare: Path) -> Path:
        """A local file with the listed version's bytes: `spare`, if it must be downloaded.

        Raises StalePlanError if that version is gone.
        """

    def writing(self, key: str) -> AbstractContextManager[IO[bytes]]:
        """A file that becomes the object, whole, when the block ends. If the block raises, nothing changes."""

    def delete(self, key: str) -> None: ...


def file_version(path: "Path | os.DirEntry[str]") -> str:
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
    path = store.fetch(listed, scratch / xxhash.xxh3_128_hexdigest(listed.key.encode()))
    stamp, digest = file_version(path), xxhash.xxh3_128()
    with path.open("rb", buffering=0) as file:
        while block := file.read(2**20):
            digest.update(block)
    return Fetched(listed, path, digest.hexdigest(), stamp)


def fixed_start(path: str) -> str:
    return re.split(r"[*?[]", path)[0]


def _glob(path: str) -> re.Pattern[str]:
    wildcards = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}

    def translated(token: str) -> str:
        if len(token) > 2 and token[0] == "[":
            inside = re.escape(token[1:-1]).replace(r"\-", "-")
            return f"[^{inside[1:]}]" if inside[0] == "!" else f"[{inside}]"
        return wildcards.get(token) or re.escape(token)

    tokens = re.findall(r"\*\*/?|\[[^]]+\]|.", path, re.DOTALL)
    try:
        return re.compile("".join(map(translated, tokens)) + (".*" if path.endswith("/") else ""), re.DOTALL)
    except re.error as error:
        raise ConfigError(f"`source.path` is not a glob: {error.msg}.") from None


def selector(path: str) -> Callable[[str], bool]:
    """Whether a key is under a prefix or matches a glob.

    Folder markers are passed over, as is what editors and copying tools leave behind or are still writing.
    """
    prefix = fixed_start(path)
    glob = _glob(path) if prefix != path else None
    folder = prefix.rfind("/") + 1

    def selects(key: str) -> bool:
        if not key.startswith(prefix) or (glob and not glob.fullmatch(key)) or key[-1:] in "/":
            return False
        return key == path or not (key.endswith(_UNFINISHED) or _HIDDEN.search("/" + key[folder:]))

    return selects


def matching(store: Store, path: str) -> list[StoredObject]:
    """In name order."""
    selects = selector(path)
    return sorted((each for each in store.list(fixed_start(path)) if selects(each.key)), key=attrgetter("key"))


def current(store: Store, key: str) -> StoredObject | None:
    return next((each for each in store.list(key) if each.key == key), None)
