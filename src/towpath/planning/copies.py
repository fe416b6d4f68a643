"""Files that were moved or copied: they have another file's bytes and its name, in another folder or with a suffix."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from towpath.databases.base import Target
from towpath.errors import DataError, counted, listed
from towpath.parsing.layout import Reading
from towpath.parsing.parser import Parser
from towpath.planning.bundles import as_loaded, each_fetched
from towpath.planning.changes import current_objects, known_objects
from towpath.publishing.record import Loaded, Record
from towpath.stores.base import Fetched, Store, StoredObject

Repeats = dict[StoredObject, Loaded]  # each copy, with its original
# What browsers and file managers add to the name of a copy.
_SUFFIX = r" ?\((another )?(\d+|copy( \d+)?)\)|( - |[ _-])copy( \d+)?"
_COPY_MARK = re.compile(rf"^copy (\(\d+\) )?of |({_SUFFIX})+(?=\.|$)|~$")


def _names(key: str) -> Iterator[str]:
    """Its name without the marks of a copy, and then without each ending in turn, as a.csv.bak was a.csv."""
    name = _COPY_MARK.sub("", key.rpartition("/")[2].lower())
    yield name
    while "." in (name := name.rpartition(".")[0]):
        yield name


@dataclass(frozen=True)
class Copies:
    store: Store
    target: Target
    on_duplicate: str
    record: Record
    reading: Reading
    scratch: Path

    @cached_property
    def loaded(self) -> list[Loaded]:
        """The files on record, in the order in which they were loaded."""
        files = (each for each in current_objects(self.record).values() if each.digest)
        return sorted(files, key=lambda each: (each.version, each.name))

    def among(self, new: Sequence[StoredObject], loaded: Sequence[Loaded]) -> Repeats:
        """The new files that would do harm by repeating a loaded one, or each other."""
        is_merge = bool(self.target.destination.key)
        if self.on_duplicate == "append" or (is_merge and self.target.options.order_by):
            return {}
        repeats = self._find(new, loaded)
        if is_merge:
            repeats = self._undoing(new, repeats)
        # Files that hold just a header are all alike.
        samples = {original.digest: each for each, original in repeats.items()}
        fetched = each_fetched(self.store, list(samples.values()), self.scratch)
        with_rows = {file.digest for file in fetched if self._has_rows(file)}
        return {each: original for each, original in repeats.items() if original.digest in with_rows}

    def skipping(self, repeats: Repeats) -> list[str]:
        """A note that names them. Raises DataError unless they are to be skipped."""
        pairs = [f"{each.key} repeats {first.uri.removeprefix(self.store.root)}" for each, first in repeats.items()]
        if pairs and self.on_duplicate == "fail":
            harm = "bring old values back to" if self.target.destination.key else "double rows in"
            raise DataError(
                f"{listed(pairs, 3)}, in name and bytes, so loading it could {harm} {self.target.name}. "
                "Move it out of `source.path`, or set `source.on_duplicate` to `skip` or `append`."
            )
        return [f"Skipped {counted(len(pairs), 'moved or copied file')}: {listed(pairs, 3)}"] if pairs else []

    def still_at_hand(self, found: Sequence[StoredObject]) -> set[str]:
        """The URIs of the loaded files that can be read again, where they were or where they have been moved to."""
        uris = {each.uri for each in known_objects(self.store, self.record, found).values()}
        gone = [each for each in self.loaded if each.uri not in uris]
        moved = {original.digest for original in self._find(found, gone).values()} if gone else set()
        return uris | {each.uri for each in gone if each.digest in moved}

    def _find(self, new: Sequence[StoredObject], loaded: Sequence[Loaded]) -> Repeats:
        sizes = {each.size for each in new}
        loaded = [each for each in loaded if each.size in sizes]
        # The shortest names first, so that an original comes before its copies.
        suspects = sorted(_suspects(new, loaded), key=lambda each: (len(each.key), each.key))
        known = known_objects(self.store, self.record, suspects)
        read = {
            each.key: replace(known[each.key], version=0)
            for each in suspects
            if each.key in known and known[each.key].stamp == each.version
        }
        for file in each_fetched(self.store, [each for each in suspects if each.key not in read], self.scratch):
            read[file.listed.key] = as_loaded(self.store, file)
        originals, repeats = {(each.digest, next(_names(each.name))): each for each in loaded}, {}
        for each in suspects:
            digest = read[each.key].digest
            if original := next(filter(None, (originals.get((digest, name)) for name in _names(each.key))), None):
                repeats[each] = original
            else:
                originals[digest, next(_names(each.key))] = read[each.key]
        return repeats

    def _undoing(self, new: Sequence[StoredObject], repeats: Repeats) -> Repeats:
        """Merging a file again does no harm unless another file has been merged since its original."""
        digests = {each.key: original.digest for each, original in repeats.items()}
        digests |= {original.name: original.digest for original in repeats.values() if not original.version}
        harmful, previous = {}, self.loaded[-1].digest if self.loaded else None
        for each in new:
            original = repeats.get(each)
            if original and original.digest != previous and (original.version or original.name < each.key):
                harmful[each] = original
            else:
                previous = digests.get(each.key)
        return harmful

    def _has_rows(self, file: Fetched) -> bool:
        with closing(Parser(self.reading, sample=True).parts([file])) as parts:
            return any(part.read for part in parts)


def _suspects(new: Sequence[StoredObject], loaded: Sequence[Loaded]) -> set[StoredObject]:
    """The new files that agree with some other file in size and name. Only these need to be read."""
    alike: dict[tuple[int, str], list[StoredObject | None]] = defaultdict(list)
    for file in loaded:
        alike[file.size, next(_names(file.name))].append(None)
    for each in new:
        alike[each.size, next(_names(each.key))].append(each)
    groups = {group for group, files in alike.items() if len(files) > 1}
    for each in new:
        own, *shorter = ((each.size, name) for name in _names(each.key))
        if stems := [group for group in shorter if group in alike]:
            groups |= {own, *stems}
    return {each for group in groups for each in alike[group] if each}
