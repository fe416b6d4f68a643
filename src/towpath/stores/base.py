"""What a store offers, and how a pipeline's `path` picks objects from it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import xxhash


@dataclass(frozen=True)
class StoredObject:
    key: str
    size: int
    version: str  # differs whenever the bytes may have


class Store(Protocol):
    root: str  # with a key after it, names an object whatever the block is called: gs://bucket/folder/

    def list(self, prefix: str) -> Iterator[StoredObject]:
        """Every object whose key starts with the prefix, in any order."""

    def fetch(self, listed: StoredObject, spare: Path) -> Path:
        """A local file with the listed version's bytes: `spare`, if it must be downloaded.

        Raises StalePlanError if that version is gone.
        """


def file_version(path: Path) -> str:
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
    return re.compile("".join(map(translated, tokens)) + (".*" if path.endswith("/") else ""), re.DOTALL)


def matching(store: Store, path: str) -> list[StoredObject]:
    """The objects under a prefix or matching a glob, in name order.

    Folder markers are passed over, as is what editors and copying tools leave behind: `.hidden` and `~$locks`.
    """
    prefix = fixed_start(path)
    glob = _glob(path) if prefix != path else None
    folder = prefix.rfind("/") + 1
    clutter = re.compile(r"(?:^|/)(?:\.|~\$)|/$|^$")
    found = (
        listed
        for listed in store.list(prefix)
        if (not glob or glob.fullmatch(listed.key))
        and (not clutter.search(listed.key[folder:]) or (listed.key == path and listed.size))
    )
    return sorted(found, key=lambda listed: listed.key)
