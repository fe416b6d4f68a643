"""Files that were moved or copied: they have another file's bytes and its name, in another folder or with a suffix."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property

from towpath.core import Fetched, Loaded, LoadState, Store, StoredObject
from towpath.errors import DataError, counted, listed
from towpath.formats.layout import Reading
from towpath.formats.parser import Parser
from towpath.sources.files.bundles import as_loaded, each_fetched
from towpath.sources.files.changes import current_objects, known_objects
from towpath.writing.destination import Destination

Repeats = dict[StoredObject, Loaded]  # each copy, with its original
# What browsers and file managers add to the name of a copy.
_SUFFIX = r" ?\((another )?(\d+|copy( \d+)?)\)|( - |[ _-])copy( \d+)?"
_COPY_MARK = re.compile(rf"^copy (\(\d+\) )?of |({_SUFFIX})+(?=\.|$)|~$")
# These mark a copy only of the file that has no such suffix, as part_1.csv is no copy of part_2.csv.
_WEAK_MARK = re.compile(r"[ _-](v?\d+|backup|bak|old|orig|original|dup|duplicate)(?=\.|$)")
_ARCHIVE = re.compile(
    r"(?<![a-z])(archived?|archives|backups?|bak|completed?|copy|done|imported|loaded|old|processed)(?![a-z])"
)
_DIGITS = re.compile(r"\d+")
_MOST_COMPARED = 20  # of the files that are alike in name and bytes


def _plain_name(key: str) -> str:
    return _COPY_MARK.sub("", key.rpartition("/")[2].lower())


def _names(key: str) -> Iterator[str]:
    """Its plain name, and then those that it may have had, as a.csv.bak and a_1.csv were a.csv."""
    name = _plain_name(key)
    while True:
        yield (shorter := name)
        while (found := _WEAK_MARK.subn("", shorter, 1))[1]:
            yield (shorter := found[0])
        if "." not in (name := name.rpartition(".")[0]):
            return


def _folder(key: str) -> str:
    return key.rpartition("/")[0].lower()


def _archive_words(key: str) -> int:
    return len(_ARCHIVE.findall(_folder(key)))


def _is_own_delivery(key: str, other: str, keys: Collection[str]) -> bool:
    """Whether a file only happens to equal another, as one shop's or one day's may equal the next's."""
    if key.rpartition("/")[2] != other.rpartition("/")[2] or _archive_words(key) > _archive_words(other):
        return False
    ours, theirs = (Counter(each.split("/")[:-1]) for each in (key, other))
    if ours < theirs or theirs < ours:  # one folder is within the other
        return False
    numbers = [_DIGITS.findall(_folder(each)) for each in (key, other)]
    return other in keys or (all(numbers) and numbers[0] != numbers[1])


class _Originals:
    """Files that others may repeat, oldest first."""

    def __init__(self, files: Iterable[Loaded], mode: str, keys: Collection[str]) -> None:
        self._mode, self._keys = mode, keys
        self._alike: dict[tuple[str, ...], list[Loaded]] = defaultdict(list)
        self._turns: dict[tuple[str, str], int] = {}
        for each in files:
            self.add(each)

    def add(self, file: Loaded) -> None:
        name = _plain_name(file.name)
        self._alike[file.digest, name].append(file)
        self._alike[file.digest, name, _folder(file.name).rpartition("/")[2]].append(file)
        self._turns[file.uri, file.digest] = self._turn(file)

    def of(self, file: Loaded) -> Loaded | None:
        for name in _names(file.name):
            if not (alike := self._alike.get((file.digest, name))):
                continue
            if self._mode == "append":
                return alike[0]
            # A folder that was moved keeps its name, which tells the original from others with the same bytes.
            near = self._alike.get((file.digest, name, _folder(file.name).rpartition("/")[2]), [])
            for each in [*near[:_MOST_COMPARED], alike[0], *alike[-_MOST_COMPARED:]]:
                # A file that goes back to its own earlier content repeats neither itself nor its copies.
                if self._turn(each) < self._turn(file) and not _is_own_delivery(file.name, each.name, self._keys):
                    return each
        return None

    def _turn(self, file: Loaded) -> int:
        return self._turns.get((file.uri, file.digest), len(self._turns))


@dataclass(frozen=True)
class Copies:
    store: Store
    destination: Destination
    on_duplicate: str
    state: LoadState
    reading: Reading
    keys: frozenset[str]  # of all the files that are there now
    _read: dict[str, Loaded] = field(default_factory=dict)  # by key, the files whose digests were needed

    @cached_property
    def loaded(self) -> list[Loaded]:
        """Every content in the load state, in the order of loading."""
        current = current_objects(self.state)
        return [each for each in self.state.history if each.uri in current or each.overwritten]

    def among(self, new: Sequence[StoredObject], loaded: Sequence[Loaded]) -> Repeats:
        """The new or changed files that would do harm by repeating a loaded one, or each other."""
        is_merge = bool(self.destination.options.key)
        if self.on_duplicate == "append" or (is_merge and self.destination.options.order_by):
            return {}
        repeats = self._find(new, loaded)
        if is_merge and self.on_duplicate == "fail":
            repeats = self._undoing(new, repeats)
        return self._with_rows(repeats)

    def lookalikes(self, found: Sequence[StoredObject]) -> list[str]:
        """A note on the files that `among` let pass although they agree in name and bytes."""
        firsts: dict[tuple[str, str], Loaded] = {}
        alike: Repeats = {}
        for each in found:
            if file := self._read.get(each.key):
                first = firsts.setdefault((file.digest, _plain_name(each.key)), file)
                alike |= {each: first} if first is not file else {}
        pairs = [f"{each.key} equals {first.name}" for each, first in self._with_rows(alike).items()]
        return [f"Taken as separate files, since their folders differ: {listed(pairs, 3)}"] if pairs else []

    def skipping(self, repeats: Repeats) -> list[str]:
        """A note that names them. Raises DataError unless they are to be skipped."""
        pairs = [f"{each.key} repeats {first.uri.removeprefix(self.store.root)}" for each, first in repeats.items()]
        if pairs and self.on_duplicate == "fail":
            harm = "bring old values back to" if self.destination.options.key else "double rows in"
            raise DataError(
                f"{listed(pairs, 3)}, in name and bytes, so loading it could {harm} {self.destination.name}. "
                "If it was moved or copied, take it out of `source.path` or set `source.on_duplicate: skip`. "
                "If it is really a new delivery, set `source.on_duplicate: append`."
            )
        return [f"Skipped {counted(len(pairs), 'moved or copied file')}: {listed(pairs, 3)}"] if pairs else []

    def still_at_hand(self, found: Sequence[StoredObject]) -> set[str]:
        """The URIs of the loaded files that can be read again, where they were or where they have been moved to."""
        uris = {each.uri for each in known_objects(self.store, self.state, found).values()}
        gone = [each for each in current_objects(self.state).values() if each.digest and each.uri not in uris]
        moved = {original.digest for original in self._find(found, gone).values()} if gone else set()
        return uris | {each.uri for each in gone if each.digest in moved}

    def in_merge_order(self, found: Sequence[StoredObject]) -> list[StoredObject]:
        """For a full refresh, in which a file must not win over later ones because it has been moved.

        Names give the order within a folder, or a series of numbered folders. Between others the record does.
        """
        places: dict[str, tuple[int, str]] = {}  # by URI: its turn, and its name at the time
        originals = _Originals([], self.destination.options.mode, self.keys)
        for turn, file in enumerate(self.loaded):
            original = originals.of(file)
            if original and original.version == file.version and self.on_duplicate != "append":  # it was skipped
                places[file.uri] = places[original.uri]
            else:
                places[file.uri] = turn, file.name
            originals.add(file)
        known = known_objects(self.store, self.state, found)
        moved = self._find([each for each in found if each.key not in known], self.loaded)

        def place(each: StoredObject) -> tuple[int, str]:
            entry = known.get(each.key) or moved.get(each)
            return places.get(entry.uri if entry else "", (len(self.loaded), each.key))

        def series(each: StoredObject) -> tuple[str, bool]:
            folder, _, name = place(each)[1].rpartition("/")
            return _DIGITS.sub("0", folder), _plain_name(name) != name.lower()

        by_name: dict[tuple[str, bool], list[StoredObject]] = defaultdict(list)
        for each in sorted(found, key=lambda each: (place(each)[1], each.key), reverse=True):
            by_name[series(each)].append(each)
        return [by_name[series(each)].pop() for each in sorted(found, key=place)]

    def _find(self, new: Sequence[StoredObject], loaded: Sequence[Loaded]) -> Repeats:
        sizes = {each.size for each in new}
        loaded = [each for each in loaded if each.size in sizes]
        # So that an original comes before its copies.
        suspects = sorted(_suspects(new, loaded), key=lambda each: (_archive_words(each.key), len(each.key), each.key))
        if not suspects:
            return {}
        known, read = known_objects(self.store, self.state, suspects), self._read
        read |= {
            each.key: replace(known[each.key], version=0)
            for each in suspects
            if each.key in known and known[each.key].stamp == each.version
        }
        for file in each_fetched(self.store, [each for each in suspects if each.key not in read]):
            read[file.listed.key] = as_loaded(self.store, file)
        originals, repeats = _Originals(loaded, self.destination.options.mode, self.keys), {}
        for each in suspects:
            if original := originals.of(read[each.key]):
                repeats[each] = original
            else:
                originals.add(read[each.key])
        return repeats

    def _undoing(self, new: Sequence[StoredObject], repeats: Repeats) -> Repeats:
        """Merging a file again does no harm unless another file has been merged since its original."""
        harmful, merged, previous = {}, set(), self._last_merged()
        for each in new:
            original = repeats.get(each)
            if original and original.digest != previous and (original.version or original.name in merged):
                harmful[each] = original
            else:
                previous = self._read[each.key].digest if each.key in self._read else None
                merged.add(each.key)
        return harmful

    def _last_merged(self) -> str | None:
        """Its digest. None if that is in doubt, since a skipped copy goes on record after its original's load."""
        digests = [each.digest for each in self.loaded if each.version == self.loaded[-1].version]
        return digests[-1] if digests and digests[-1] == list(dict.fromkeys(digests))[-1] else None

    def _with_rows(self, repeats: Repeats) -> Repeats:
        """Files that hold just a header are all alike."""
        samples = {original.digest: each for each, original in repeats.items()}
        fetched = each_fetched(self.store, list(samples.values()))
        with_rows = {file.digest for file in fetched if self._has_rows(file)}
        return {each: original for each, original in repeats.items() if original.digest in with_rows}

    def _has_rows(self, file: Fetched) -> bool:
        with closing(Parser(self.reading, sample=True).batches([file])) as batches:
            return any(batch.read for batch in batches)


def _suspects(new: Sequence[StoredObject], loaded: Sequence[Loaded]) -> set[StoredObject]:
    """The new files that agree with some other file in size and name. Only these need to be read."""
    sizes = Counter(each.size for files in (new, loaded) for each in files)
    names = {each: list(_names(each.key)) for each in new if sizes[each.size] > 1}
    alike: dict[tuple[int, str], list[StoredObject | None]] = defaultdict(list)
    for file in loaded:
        alike[file.size, _plain_name(file.name)].append(None)
    for each, (own, *_) in names.items():
        alike[each.size, own].append(each)
    groups = {group for group, files in alike.items() if len(files) > 1}
    for each, (own, *shorter) in names.items():
        if stems := [(each.size, name) for name in shorter if (each.size, name) in alike]:
            groups |= {(each.size, own), *stems}
    return {each for group in groups for each in alike[group] if each}
