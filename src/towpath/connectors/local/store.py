"""A folder as a store."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from towpath.core import Store, StoredObject
from towpath.core.store import file_version
from towpath.errors import DataError, StalePlanError
from towpath.util.scratch import scratch_folder

SCHEME = "file://"


class LocalStore(Store):
    is_local = writes_in_place = True

    def __init__(self, folder: Path) -> None:
        self._folder = folder.expanduser().resolve()
        self.root = f"{SCHEME}{self._folder.as_posix().rstrip('/')}/"

    def list(self, prefix: str) -> Iterator[StoredObject]:
        if not self._folder.is_dir():
            raise DataError(f"The folder {self._folder} does not exist. Check the block's `basepath`.")
        return self._walk(prefix[: prefix.rfind("/") + 1], prefix)

    def _walk(self, folder: str, prefix: str) -> Iterator[StoredObject]:
        try:
            with suppress(FileNotFoundError, NotADirectoryError), os.scandir(self._folder / folder) as entries:
                for entry in entries:
                    key = folder + entry.name
                    if not key.startswith(prefix) or (entry.is_symlink() and self._is_listed_anyway(entry, prefix)):
                        continue
                    if not key.isascii() and re.search("[\udc80-\udcff]", key):
                        raise DataError(f"The name {os.fsencode(key)!r} is not UTF-8. Rename it.")
                    if entry.is_dir():
                        yield from self._walk(key + "/", prefix)
                    elif entry.is_file():
                        with suppress(FileNotFoundError):  # removed since the folder was read
                            status = entry.stat()
                            changed_at = min(status.st_mtime, status.st_ctime)  # a copy may be dated in the future
                            yield StoredObject(key, status.st_size, file_version(entry), changed_at)
        except OSError as error:
            raise DataError(f"{error.filename} cannot be listed: {error.strerror}.") from None

    def _is_listed_anyway(self, link: os.DirEntry[str], prefix: str) -> bool:
        """A link such as `latest` would otherwise load the same rows under a second name."""
        target = Path(os.path.realpath(link))
        is_hidden = any(part.startswith(".") for part in target.parts[len(self._folder.parts) :])
        is_inside = f"{SCHEME}{target.as_posix()}".startswith(self.root + prefix)
        return (is_inside and not is_hidden) or Path(link).parent.resolve().is_relative_to(target)

    def fetch(self, listed: StoredObject, spare: Path) -> Path:
        path = self._folder / listed.key
        if not path.exists() or file_version(path) != listed.version:
            raise StalePlanError(f"{listed.key} changed after it was listed.")
        if not os.access(path, os.R_OK):
            raise DataError(f"{listed.key} cannot be read: permission denied.")
        return path

    def writing(self, key: str) -> AbstractContextManager[IO[bytes]]:
        return replacing(self._folder / key)

    def delete(self, key: str) -> None:
        (self._folder / key).unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A hidden file beside the path, which takes its place once it is safely on the disk."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with scratch_folder(beside=path) as folder:
            with (draft := folder / "draft").open("wb") as file:
                if path.exists():
                    shutil.copymode(path, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
    except OSError as error:
        if error.errno is None:  # such as a timeout
            raise
        raise DataError(f"{path} cannot be written: {error.strerror}.") from None


def from_block(block: Any) -> LocalStore:
    return LocalStore(Path(block.basepath or "."))
