"""Folders for work in progress. Each is locked while in use, so a later run can tell one that a killed run left."""

import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import gettempdir

from filelock import FileLock

_PREFIX = ".towpath-scratch-"
_LOCKING_SECONDS = 60  # a younger folder may be about to get its lock


@contextmanager
def scratch_folder(beside: Path | None = None) -> Iterator[Path]:
    """Make a private folder in the temporary folder or, `beside` a file, one as open as that file's folder."""
    parent = beside.parent if beside else Path(gettempdir())
    _sweep(parent)
    (folder := parent / f"{_PREFIX}{uuid.uuid4().hex}").mkdir(0o777 if beside else 0o700)
    try:
        with FileLock(folder / "lock"):
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _sweep(parent: Path) -> None:
    for folder in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError):  # it is in use, or another user's
            if not folder.is_symlink() and folder.stat().st_mtime < time.time() - _LOCKING_SECONDS:
                with FileLock(folder / "lock", timeout=0):
                    shutil.rmtree(folder)
