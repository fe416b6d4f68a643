"""Files that may still be being written: those that have nothing in them yet, and those that changed a moment ago."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from towpath.config.base import span
from towpath.core import Loaded, Store, StoredObject
from towpath.errors import DataError, listed
from towpath.formats.csv_header import find_start
from towpath.formats.layout import Reading
from towpath.formats.streams import FileError, utf8_blocks
from towpath.sources.files.bundles import each_fetched

_MOST_WAITS = 3
# The largest files that are read an extra time, to see whether they are blank.
_BLANK_BYTES = 256  # an archive of nothing fits
_SHRUNK_BLANK_BYTES = 2**20


def min_age_of(given: str | None, store: Store, *, is_scheduled: bool) -> str | None:
    """A bucket shows an object only once it is whole, and whoever starts a run knows that the files are there."""
    return given or ("1m" if is_scheduled and store.writes_in_place else None)


def _young(found: Sequence[StoredObject], known: Mapping[str, Loaded], min_age: str | None) -> dict[str, float]:
    """The seconds that each has still to wait. One that has been loaded as it is need not."""
    if not min_age:
        return {}
    since = time.time() - span(min_age).total_seconds()
    return {
        each.key: each.changed_at - since
        for each in found
        if each.changed_at > since and not (each.key in known and known[each.key].stamp == each.version)
    }


def blank_as_empty(
    store: Store,
    found: Sequence[StoredObject],
    known: Mapping[str, Loaded],
    reading: Reading,
    min_age: str | None,
) -> list[StoredObject]:
    """The listing, with a size of 0 for each text file that lacks even a header, such as a BOM or an empty gzip."""

    def is_doubtful(each: StoredObject) -> bool:
        if not (before := known.get(each.key)):
            return each.size <= _BLANK_BYTES
        has_shrunk = each.size < min(before.size, _SHRUNK_BLANK_BYTES)
        return before.stamp != each.version and (has_shrunk or each.size <= _BLANK_BYTES)

    if reading.format.type not in ("csv", "jsonl"):
        return list(found)
    doubtful, _ = finished(list(filter(is_doubtful, found)), known, min_age)
    blank = {
        key
        for file in each_fetched(store, doubtful)
        if ((key := file.listed.key) not in known or known[key].digest != file.digest) and _is_blank(file.path, reading)
    }
    return [replace(each, size=0) if each.key in blank else each for each in found]


def _is_blank(path: Path, reading: Reading) -> bool:
    format, text = reading.format, b""
    try:
        for block in utf8_blocks(path, format):
            if len(text := text + block) > _SHRUNK_BLANK_BYTES:
                return False
        if format.type == "csv" and format.header and (format.skip_lines or format.comment or b"sep=" in text[:5]):
            return find_start(text, reading) is None
    except FileError:  # which the parser will report
        return False
    return not text.strip(b",;|\t\r\n " if format.type == "csv" else None)


def finished(
    found: Sequence[StoredObject], known: Mapping[str, Loaded], min_age: str | None = None
) -> tuple[list[StoredObject], list[str]]:
    """The files that can be loaded now, and notes that name those left for a later run."""
    ready = [each for each in found if each.size]
    young, notes = _young(ready, known, min_age), []
    if young:
        notes.append(f"Left for a later run, as changed within `source.min_age` ({min_age}): {listed(young)}")
    # A marker such as _SUCCESS is meant to stay empty.
    if empty := [each.key for each in found if not each.size and not PurePosixPath(each.key).name.startswith("_")]:
        notes.append(f"Passed over, as they are blank or have no bytes: {listed(empty)}")
    return [each for each in ready if each.key not in young], notes


def once_settled(
    listing: Callable[[], list[StoredObject] | None],
    known: Callable[[Sequence[StoredObject]], Mapping[str, Loaded]],
    min_age: str | None,
) -> list[StoredObject] | None:
    """The listing, once no file in it is young. It is for a load that needs every file."""
    for waits in range(_MOST_WAITS + 1):
        if not (found := listing()) or not (young := _young(found, known(found), min_age)):
            return found
        if waits < _MOST_WAITS:
            logging.getLogger("towpath").info("Waiting until %s has been unchanged for %s.", listed(young, 3), min_age)
            # No longer than that, whatever the store's clock says.
            time.sleep(min(max(young.values()), span(min_age or "0s").total_seconds()))
    raise DataError(
        f"{listed(young)} kept changing while the run waited {_MOST_WAITS} times for `source.min_age` ({min_age}). "
        "Run when the upload has ended, or lower `source.min_age`."
    )


def refuse_emptied(found: Sequence[StoredObject], known: Mapping[str, Loaded], table: str) -> None:
    if emptied := [each.key for each in found if not each.size and each.key in known]:
        raise DataError(
            f"{listed(emptied)} has no bytes now, or not even a header, as when an upload has only begun, "
            f"so {table} would lose its rows. Send it again or, if it is meant to be empty, remove it."
        )
