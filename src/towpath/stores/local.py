"""A folder as a store."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from towpath.errors import DataError, StalePlanError
from towpath.stores.base import StoredObject, file_version

SCHEME = "file://"


class LocalStore:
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
                    if key.startswith(prefix) and entry.is_dir():
                        yield from self._walk(key + "/", prefix)
                    elif key.startswith(prefix) and entry.is_file():
                        with suppress(FileNotFoundError):  # removed since the folder was read
                            yield StoredObject(key, entry.stat().st_size, file_version(Path(entry)))
        except OSError as error:
            raise DataError(f"{error.filename} cannot be listed: {error.strerror}.") from None

    def fetch(self, listed: StoredObject, spare: Path) -> Path:
        path = self._folder / listed.key
        if not path.exists() or file_version(path) != listed.version:
            raise StalePlanError(f"{listed.key} changed after it was listed.")
        if not os.access(path, os.R_OK):
            raise DataError(f"{listed.key} cannot be read: permission denied.")
        return path


def is_vacated(root: str) -> bool:
    """Whether a root names a local folder that is no longer there."""
    return root.startswith(SCHEME) and not Path(root.removeprefix(SCHEME)).exists()
