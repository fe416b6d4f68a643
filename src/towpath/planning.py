"""Which files a run must load, judged by the store's listing and the table's record."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from towpath.config.dates import with_date
from towpath.config.pipelines import LoadFiles
from towpath.errors import DataError, counted, listed
from towpath.publishing.publication import Load
from towpath.publishing.record import Loaded, Record
from towpath.sql import Expression
from towpath.stores.base import Fetched, Store, StoredObject, fetch, fixed_start, matching
from towpath.stores.local import is_vacated
from towpath.summary import Outcome

BUNDLE_BYTES = 256 * 2**20
BUNDLE_OBJECTS = 1_000
DOWNLOADS = 8


class Plan:
    """Either an outcome, when there is nothing to do, or the objects to load."""

    def __init__(
        self,
        record: Record,
        objects: Sequence[StoredObject] = (),
        outcome: Outcome | None = None,
        notes: Sequence[str] = (),
    ) -> None:
        self.record = record
        self.objects = objects
        self.outcome = outcome
        self.notes = notes

    def bundles(self) -> Iterator["Bundle"]:
        objects: list[StoredObject] = []
        size = 0
        for each in self.objects:
            if objects and (size + each.size > BUNDLE_BYTES or len(objects) == BUNDLE_OBJECTS):
                yield Bundle(objects)
                objects, size = [], 0
            objects.append(each)
            size += each.size
        yield Bundle(objects)


class Bundle:
    """The unit of work: many small objects, or one large one."""

    def __init__(self, objects: Sequence[StoredObject], files: Sequence[Fetched] = ()) -> None:
        self.objects = objects
        self.files = files

    def __str__(self) -> str:
        first = self.objects[0].key if self.objects else "no files"
        return f"{first} and {len(self.objects) - 1:,} more" if len(self.objects) > 1 else first

    def fetched(self, store: Store, scratch: Path) -> "Bundle":
        with ThreadPoolExecutor(1 if store.root.startswith("file:") else DOWNLOADS) as pool:
            return Bundle(self.objects, list(pool.map(lambda each: fetch(store, each, scratch), self.objects)))

    def discard(self, scratch: Path) -> None:
        for file in self.files:
            if file.path.parent == scratch:
                file.path.unlink()


def as_loaded(store: Store, file: Fetched) -> Loaded:
    return Loaded(store.root + file.listed.key, file.listed.key, file.listed.size, file.listed.version, file.digest)


def source_objects(pipeline: LoadFiles, store: Store, path: str) -> list[StoredObject] | None:
    """None while the marker that the pipeline waits for is missing."""
    if not pipeline.source.wait_for:
        return matching(store, path)
    start = fixed_start(path)
    marker = start[: start.rfind("/") + 1] + pipeline.source.wait_for
    # The marker first: a listing from before it was written might lack files.
    if not any(each.key == marker for each in store.list(marker)):
        return None
    return [each for each in matching(store, path) if each.key != marker]


class Planner:
    def __init__(self, pipeline: LoadFiles, store: Store, load: Load, hidden_inputs: Sequence[str]) -> None:
        self._pipeline = pipeline
        self._store = store
        self._load = load
        self._hidden_inputs = hidden_inputs
        self.path = with_date(pipeline.source.path, load.date)

    def fingerprint(self, objects: Iterable[Loaded]) -> str:
        """Of all that decides what a replace writes."""
        pipeline = self._pipeline
        settings = pipeline.model_dump(
            include={"timezone", "format", "columns", "filters", "checks", "destination"},
            exclude={"destination": {"database"}},
            exclude_defaults=True,
        )
        conditions = filter(None, [pipeline.destination.replace_where, *pipeline.checks.row_conditions])
        date = str(self._load.date) if any(Expression(each).uses_date for each in conditions) else None
        inputs = [settings, self._hidden_inputs, date, sorted((each.uri, each.digest) for each in objects)]
        return hashlib.sha256(json.dumps(inputs).encode()).hexdigest()

    def plan(self, scratch: Path, *, catching_up: bool = False) -> Plan:
        """When `catching_up` on the day before, finding no file is no fault."""
        load, mode = self._load, self._pipeline.destination.mode
        # The record before the listing, or an older listing could replace what a rival loaded from a newer one.
        record = load.read_record()
        if record.own:
            return Plan(record, outcome=load.outcome(record.own))
        found = source_objects(self._pipeline, self._store, self.path)
        if found is None:
            return Plan(record, outcome=load.outcome(notes=[f"Waiting for {self._pipeline.source.wait_for}."]))
        nowhere = f"No file matches {self._store.root}{self.path}."
        if not found and (catching_up or not (load.resets or mode == "replace")):
            return Plan(record, outcome=load.outcome(notes=[nowhere]))
        known = self._known(record, found)
        if load.full_refresh and mode != "replace":
            self._refuse_losses(record, known)
        if not found and not self._pipeline.destination.allow_empty:
            raise DataError(f"{nowhere} Check `source.path`; to empty the table, set `destination.allow_empty: true`.")
        if load.full_refresh:
            return Plan(record, found)
        if mode == "replace":
            return self._replacing(record, found, known, scratch)
        return self._adding(record, found, known, scratch)

    def _known(self, record: Record, found: Sequence[StoredObject]) -> dict[str, Loaded]:
        """The record of each listed object that has one. A local folder that was moved keeps its records."""
        roots = {each.uri.removesuffix(each.name) for each in record.objects.values()}
        former = sorted(filter(is_vacated, roots)) if self._store.root.startswith("file:") else []
        return {
            each.key: record.objects[root + each.key]
            for root in [*former, self._store.root]
            for each in found
            if root + each.key in record.objects
        }

    def _unchanged(self, found: Sequence[StoredObject], known: dict[str, Loaded], scratch: Path) -> dict[str, Loaded]:
        """The objects whose bytes are those last loaded. One that was rewritten at the same size must be read."""
        same = {each.key: known[each.key] for each in found if each.key in known and known[each.key].size == each.size}
        doubtful = [each for each in found if each.key in same and same[each.key].stamp != each.version]
        restamped = []
        for bundle in Plan(Record(), doubtful).bundles():
            bundle = bundle.fetched(self._store, scratch)
            for file in bundle.files:
                if file.digest == same[file.listed.key].digest:
                    restamped.append(replace(same[file.listed.key], stamp=file.listed.version))
                else:
                    del same[file.listed.key]
            bundle.discard(scratch)
        if restamped:
            self._load.restamp(restamped)
        return same

    def _replacing(self, record: Record, found: list[StoredObject], known: dict[str, Loaded], scratch: Path) -> Plan:
        emptied = record.last_written and not (record.table and record.table.has_rows)
        if (
            not emptied
            and len(known) == len(found)
            and record.fingerprint == self.fingerprint(known.values())
            and len(self._unchanged(found, known, scratch)) == len(found)
        ):
            return Plan(record, outcome=self._load.outcome())
        return Plan(record, found)

    def _adding(self, record: Record, found: list[StoredObject], known: dict[str, Loaded], scratch: Path) -> Plan:
        unchanged = self._unchanged(found, known, scratch)
        changed = [key for key, each in known.items() if key not in unchanged and each.uri == self._store.root + key]
        on_changed = self._pipeline.source.on_changed if self._pipeline.destination.mode == "append" else "append"
        if changed and on_changed == "fail":
            raise DataError(
                f"{listed(changed)} changed after being appended to {self._load.target.name}, and appending it again "
                "could double rows. Set `source.on_changed` to `append` or `skip`, or run with --full-refresh."
            )
        skipped = set(changed) if on_changed == "skip" else set()
        notes = [f"Skipped, as changed since loaded: {listed(changed)}"] if skipped else []
        new = [each for each in found if each.key not in unchanged and each.key not in skipped]
        return Plan(record, new, None if new else self._load.outcome(notes=notes), notes)

    def _refuse_losses(self, record: Record, known: dict[str, Loaded]) -> None:
        at_hand = {each.uri for each in known.values()}
        missing = [
            f"earlier contents of {each.name}" if each.uri in at_hand else each.uri if "://" in each.uri else each.name
            for each in record.objects.values()
            if each.uri not in at_hand or each.overwritten
        ]
        if record.table and record.table.has_rows and not record.objects:
            missing = ["the rows that are in the table now"]
        if missing:
            raise DataError(
                f"A full refresh of {self._load.target.name} would lose rows from {counted(len(missing), 'source')} "
                f"that this pipeline cannot read again: {listed(missing)}. "
                "To start over all the same, run once with `mode: replace`."
            )
