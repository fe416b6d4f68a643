"""Which files a run must load, judged by the store's listing and the table's record."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from towpath.config.load_files import LoadFiles
from towpath.config.templates import filled
from towpath.errors import DataError
from towpath.planning.bundles import Plan
from towpath.planning.changes import Additions, changed_after_append, known_objects, unchanged_objects
from towpath.planning.refresh import refuse_losses
from towpath.publishing.delivery import Delivery
from towpath.publishing.record import Loaded, Record
from towpath.sql import Expression
from towpath.stores.base import Store, StoredObject, fixed_start, matching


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


class Planner:
    def __init__(self, pipeline: LoadFiles, store: Store, load: Delivery, hidden_inputs: Sequence[str]) -> None:
        self._pipeline = pipeline
        self._store = store
        self._load = load
        self._hidden_inputs = hidden_inputs
        self.path = filled(pipeline.source.path, load.origin.date)

    def fingerprint(self, objects: Iterable[Loaded]) -> str:
        """Of all that decides what a replace writes."""
        pipeline = self._pipeline
        settings = pipeline.model_dump(
            include={"timezone", "format", "columns", "filters", "checks", "destination"},
            exclude={"destination": {"database"}},
            exclude_defaults=True,
        )
        conditions = filter(None, [pipeline.destination.replace_where, *pipeline.checks.row_conditions])
        date = str(self._load.origin.date) if any(Expression(each).uses_date for each in conditions) else None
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
        known = known_objects(self._store, record, found)
        if load.origin.full_refresh and mode != "replace":
            refuse_losses(load, record, {each.uri for each in known.values()})
        if not found and not self._pipeline.destination.allow_empty:
            raise DataError(f"{nowhere} Check `source.path`; to empty the table, set `destination.allow_empty: true`.")
        if load.origin.full_refresh:
            return Plan(record, found)
        if mode == "replace":
            return self._replacing(record, found, known, scratch)
        additions = Additions(self._store, load, record, found, self._pipeline.source.on_changed, scratch)
        if additions.refused:
            raise changed_after_append(additions.refused, load.target.name)
        return additions.plan

    def _replacing(self, record: Record, found: list[StoredObject], known: dict[str, Loaded], scratch: Path) -> Plan:
        emptied = record.last_written and not (record.table and record.table.has_rows)
        if (
            not emptied
            and len(known) == len(found)
            and record.fingerprint == self.fingerprint(known.values())
            and len(unchanged_objects(self._store, self._load, found, known, scratch)) == len(found)
        ):
            return Plan(record, outcome=self._load.outcome())
        return Plan(record, found)
