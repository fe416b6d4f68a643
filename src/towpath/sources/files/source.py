"""Which files a run must load, judged by the store's listing and the table's record."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from towpath.config.load_files import LoadFiles
from towpath.config.templates import filled, placeholders
from towpath.core.store import Store, StoredObject, fixed_start, matching, selector
from towpath.errors import DataError
from towpath.formats.layout import Reading
from towpath.sources.files.bundles import Plan
from towpath.sources.files.changes import Additions, changed_after_append, known_objects, unchanged_objects
from towpath.sources.files.copies import Copies
from towpath.sources.files.unfinished import blank_as_empty, finished, min_age_of, once_settled, refuse_emptied
from towpath.sources.inputs import LoadInputs
from towpath.sources.refresh import refuse_losses
from towpath.util.scratch import scratch_folder
from towpath.writing.state_tables import LoadState
from towpath.writing.writer import Delivery


def source_objects(pipeline: LoadFiles, store: Store, path: str) -> list[StoredObject] | None:
    """None while the marker that the pipeline waits for is missing."""
    after = pipeline.source.after_key or ""
    if not pipeline.source.wait_for:
        return [each for each in matching(store, path) if each.key > after]
    start = fixed_start(path)
    marker = start[: start.rfind("/") + 1] + pipeline.source.wait_for
    # The marker first: a listing from before it was written might lack files.
    if not any(each.key == marker for each in store.list(marker)):
        return None
    return [each for each in matching(store, path) if after < each.key != marker]


@dataclass(frozen=True)
class Planner:
    pipeline: LoadFiles
    store: Store
    load: Delivery
    inputs: LoadInputs
    format_1_inputs: LoadInputs  # as records of format 1 knew them
    reading: Callable[[LoadState], Reading]

    @property
    def path(self) -> str:
        return filled(self.pipeline.source.path, self.load.origin.date)

    def plan(self, scratch: Path, tell: Callable[[str], None], *, catching_up: bool = False) -> Plan:
        """When `catching_up` on the day before, finding no file is no fault."""
        load, store, source = self.load, self.store, self.pipeline.source
        # The record before the listing, or an older listing could replace what a rival loaded from a newer one.
        record = load.read_record()
        if record.own:
            return Plan(record, outcome=load.outcome(record.own))
        min_age = min_age_of(source.min_age, store, is_scheduled=load.origin.is_scheduled)
        listing = partial(source_objects, self.pipeline, store, self.path)
        found = (
            once_settled(listing, partial(known_objects, store, record), min_age, tell) if load.clears else listing()
        )
        if found is None:
            return Plan(record, outcome=load.outcome(notes=[f"Waiting for {source.wait_for}."]))
        if not found and (catching_up or not load.clears):
            return Plan(record, outcome=load.outcome(notes=[f"No file matches {store.root}{self.path}."]))
        if load.clears:
            return self._replacing(record, found, scratch)
        found = self._blank_as_empty(record, found, min_age, scratch)
        additions = Additions(store, load, record, found, source.on_changed, min_age, scratch)
        if additions.refused:
            raise changed_after_append(additions.refused, load.target.name)
        return self._without_copies(additions.plan, found, scratch) if additions.plan.objects else additions.plan

    def try_refresh(self) -> None:
        """Raises DataError if a full refresh would be refused."""
        refreshing = replace(self, load=replace(self.load, origin=replace(self.load.origin, full_refresh=True)))
        with scratch_folder() as scratch:
            found = source_objects(self.pipeline, self.store, self.path) or []
            refreshing._replacing(self.load.read_record(), found, scratch)

    def _replacing(self, record: LoadState, found: list[StoredObject], scratch: Path) -> Plan:
        load, store = self.load, self.store
        found = self._blank_as_empty(record, found, None, scratch)
        if not load.origin.full_refresh:
            refuse_emptied(found, known_objects(store, record, found), load.target.name)
        found, notes = finished(found, {})
        copies = self._copies(record, found, scratch)
        if self.pipeline.destination.mode != "replace":
            refuse_losses(load, record, copies.still_at_hand(found))
        if not found and not self.pipeline.destination.allow_empty:
            raise DataError(
                f"No file {'with any bytes ' if notes else ''}matches {store.root}{self.path}. "
                "Check `source.path`; to empty the table, set `destination.allow_empty: true`."
            )
        if self.pipeline.destination.key:
            found = copies.in_merge_order(found)
        repeats = copies.among(found, [])
        found, notes = [each for each in found if each not in repeats], notes + copies.skipping(repeats)
        if self.pipeline.destination.mode == "replace":
            notes += copies.lookalikes(found)
        known = known_objects(store, record, found)
        emptied = record.last_written and not (record.table and record.table.has_rows)
        is_unchanged = (
            not (load.origin.full_refresh or emptied)
            and len(known) == len(found)
            and any(
                record.fingerprint == each.fingerprint(known.values()) for each in (self.inputs, self.format_1_inputs)
            )
            and len(unchanged_objects(store, load, found, known, scratch)) == len(found)
        )
        return Plan(record, outcome=load.outcome(notes=notes)) if is_unchanged else Plan(record, found, notes=notes)

    def _without_copies(self, plan: Plan, found: list[StoredObject], scratch: Path) -> Plan:
        """For an append or a merge."""
        record, copies = plan.record, self._copies(plan.record, found, scratch)
        loaded = copies.loaded
        if placeholders(self.pipeline.source.path):  # another date's file is another file
            selects = selector(self.path)
            loaded = [each for each in loaded if selects(each.name)]
        repeats = copies.among(plan.objects, loaded)
        known = known_objects(self.store, record, list(repeats))
        notes = [*plan.notes, *copies.skipping(repeats)]
        # Each goes on record like its original, so that no later run reads it again. An entry that it
        # has already must not have a higher version, or that would stay the latest.
        if skipped := [
            replace(
                original,
                uri=self.store.root + each.key,
                name=each.key,
                stamp=each.version,
                version=max(original.version, known.get(each.key, original).version),
            )
            for each, original in repeats.items()
            if original.version
        ]:
            self.load.restamp(skipped)
        new = [each for each in plan.objects if each not in repeats]
        return Plan(record, new, None if new else self.load.outcome(notes=notes), notes)

    def _blank_as_empty(
        self, record: LoadState, found: list[StoredObject], min_age: str | None, scratch: Path
    ) -> list[StoredObject]:
        known = known_objects(self.store, record, found)
        return blank_as_empty(self.store, found, known, self.reading(record), min_age, scratch)

    def _copies(self, record: LoadState, found: list[StoredObject], scratch: Path) -> Copies:
        on_duplicate, keys = self.pipeline.source.on_duplicate, frozenset(each.key for each in found)
        return Copies(self.store, self.load.target, on_duplicate, record, self.reading(record), scratch, keys)
