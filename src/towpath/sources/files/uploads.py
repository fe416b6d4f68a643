"""Which of the uploads that are bound for one table must be loaded."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from towpath.config.route_files import UploadSourceOptions
from towpath.core.store import Store, StoredObject, current
from towpath.errors import DataError
from towpath.sources.files.bundles import DOWNLOADS, Plan
from towpath.sources.files.changes import Additions, changed_after_append, known_objects
from towpath.sources.files.unfinished import finished, min_age_of
from towpath.sources.refresh import refuse_losses
from towpath.writing.state_tables import LoadState
from towpath.writing.table_writer import Load


class UploadPlanner:
    """An event may be old or repeated, so it counts as a hint: what is loaded is what the store holds now."""

    def __init__(self, store: Store, load: Load, objects: Sequence[StoredObject], source: UploadSourceOptions) -> None:
        self._store = store
        self._load = load
        self._objects = objects
        self._on_changed = source.on_changed
        self._min_age = min_age_of(source.min_age, store, is_scheduled=load.origin.is_scheduled)
        self._is_first_plan = True
        self.faults: dict[str, DataError] = {}  # by key

    def plan(self, scratch: Path, *, needs_table: bool) -> Plan:
        store, load, refreshing = self._store, self._load, self._load.origin.full_refresh
        is_whole = refreshing or store.root.startswith("file:")
        record = load.read_record(None if is_whole else {store.root + each.key for each in self._objects})
        if record.own:
            return Plan(record, outcome=load.outcome(record.own))
        self.faults = {}
        if needs_table and not record.table:
            for each in self._objects:
                self.faults[each.key] = DataError(
                    f"{each.key} is bound for {load.target.name}, which does not exist. "
                    "Create the table, or give its route `columns`."
                )
            return Plan(record, outcome=load.outcome())
        found = self._as_they_are_now(record)
        if refreshing:
            found, notes = finished(found, known_objects(store, record, found), self._min_age)
            refuse_losses(load, record, {each.uri for each in known_objects(store, record, found).values()})
            return Plan(record, found, notes=notes)
        additions = Additions(store, load, record, found, self._on_changed, self._min_age, scratch)
        self.faults |= {key: changed_after_append([key], load.target.name) for key in additions.refused}
        return additions.plan

    def try_refresh(self) -> None:
        """Raises DataError if a full refresh from a listing of these uploads would be refused."""
        record = self._load.read_record()
        found = [each for each in self._objects if each.size]
        refuse_losses(self._load, record, {each.uri for each in known_objects(self._store, record, found).values()})

    def _as_they_are_now(self, record: LoadState) -> list[StoredObject]:
        """A new key is taken at its word, which the pinned read then tests. If that fails, all are looked up."""
        known = known_objects(self._store, record, self._objects)
        versions: dict[str, dict[str, StoredObject]] = {}
        for each in self._objects:
            versions.setdefault(each.key, {})[each.version] = each
        doubtful = [
            key
            for key, named in versions.items()
            if (list(named) != [known[key].stamp] if key in known else len(named) > 1 or not self._is_first_plan)
            or not all(each.size for each in named.values())  # an event need not give the size
        ]
        self._is_first_plan = False
        found = {key: next(iter(named.values())) for key, named in sorted(versions.items())}
        with ThreadPoolExecutor(DOWNLOADS) as pool:
            for key, now in zip(doubtful, pool.map(lambda key: current(self._store, key), doubtful), strict=True):
                filled = {version for version, each in versions[key].items() if each.size}
                if fault := self._lost(key, filled - {now.version if now else None}, exists=bool(now)):
                    self.faults[key] = fault
                if now:
                    found[key] = now
                else:
                    del found[key]
        return list(found.values())

    def _lost(self, key: str, gone: set[str], *, exists: bool) -> DataError | None:
        """An overwritten version is no loss, unless each version's rows were to be appended."""
        keeps_every_version = self._load.target.options.mode == "append" and self._on_changed == "append"
        if not gone or (exists and not keeps_every_version) or gone <= self._load.stamps_of(self._store.root + key):
            return None
        fate = "overwritten" if exists else "removed"
        return DataError(f"{key} was {fate} before it could be loaded. Upload it again, or delete its message.")
