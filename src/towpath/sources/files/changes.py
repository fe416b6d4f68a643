"""How some objects compare with a table's record."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from towpath.connectors.local.store import is_vacated
from towpath.core.store import Store, StoredObject
from towpath.errors import DataError, listed
from towpath.sources.files.bundles import Plan, each_fetched
from towpath.sources.files.unfinished import finished
from towpath.writing.state_tables import Loaded, LoadState
from towpath.writing.writer import Delivery


def known_objects(store: Store, record: LoadState, found: Sequence[StoredObject]) -> dict[str, Loaded]:
    """The record of each object that has one. A local folder that was moved keeps its records."""
    objects = current_objects(record)
    former = sorted(_vacated(objects)) if store.root.startswith("file:") else []
    return {
        each.key: objects[root + each.key]
        for root in [*former, store.root]
        for each in found
        if root + each.key in objects
    }


def _vacated(objects: Mapping[str, Loaded]) -> set[str]:
    return set(filter(is_vacated, {each.uri.removesuffix(each.name) for each in objects.values()}))


def current_objects(record: LoadState) -> Mapping[str, Loaded]:
    """Without the old entries of files that have been found again in another folder."""
    if not (vacated := _vacated(record.objects)):
        return record.objects
    left = {uri for uri, each in record.objects.items() if uri.removesuffix(each.name) in vacated}
    refound = {(each.name, each.digest) for uri, each in record.objects.items() if uri not in left}
    return {
        uri: each for uri, each in record.objects.items() if uri not in left or (each.name, each.digest) not in refound
    }


def unchanged_objects(
    store: Store, load: Delivery, found: Sequence[StoredObject], known: dict[str, Loaded], scratch: Path
) -> dict[str, Loaded]:
    """The objects whose bytes are those last loaded. One that was rewritten at the same size must be read."""
    same = {each.key: known[each.key] for each in found if each.key in known and known[each.key].size == each.size}
    doubtful = [each for each in found if each.key in same and same[each.key].stamp != each.version]
    stamps = {
        each.key: each.version for each in found if each.key in same and same[each.key].uri != store.root + each.key
    }
    for file in each_fetched(store, doubtful, scratch):
        if file.digest == same[file.listed.key].digest:
            stamps[file.listed.key] = file.listed.version
        else:
            del same[file.listed.key]
    if restamped := [replace(same[key], uri=store.root + key, stamp=stamps[key]) for key in stamps if key in same]:
        load.restamp(restamped)
    return same


class Additions:
    """What an append or a merge has left to load."""

    def __init__(
        self,
        store: Store,
        load: Delivery,
        record: LoadState,
        found: Sequence[StoredObject],
        on_changed: str,
        min_age: str | None,
        scratch: Path,
    ) -> None:
        known = known_objects(store, record, found)
        found, notes = finished(found, known, min_age)
        known = {each.key: known[each.key] for each in found if each.key in known}
        unchanged = unchanged_objects(store, load, found, known, scratch)
        is_held_back = load.target.destination.mode == "append" and on_changed != "append"
        changed = dict.fromkeys(key for key in known if key not in unchanged and is_held_back)
        self.refused = list(changed) if on_changed == "fail" else []
        if changed and not self.refused:
            notes.append(f"Skipped, as changed since loaded: {listed(changed)}")
        if unchanged and record.last_written and not (record.table and record.table.has_rows):
            notes.append("The table has been emptied since its files were loaded. --full-refresh loads them again.")
        new = [each for each in found if each.key not in unchanged and each.key not in changed]
        self.plan = Plan(record, new, None if new else load.outcome(notes=notes), notes)


def changed_after_append(keys: Sequence[str], table: str) -> DataError:
    return DataError(
        f"{listed(keys)} changed after being appended to {table}, and appending it again could double rows. "
        "Set `source.on_changed` to `append` or `skip`, or rebuild the table with --full-refresh."
    )
