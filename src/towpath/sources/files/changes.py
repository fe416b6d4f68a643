"""How some objects compare with a table's load state."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from towpath.core import Loaded, LoadState, Store, StoredObject
from towpath.core.identity import is_vacated
from towpath.errors import DataError, counted, listed
from towpath.sources.files.bundles import each_fetched
from towpath.writing.destination import Destination
from towpath.writing.history import unrecorded_rows


def known_objects(store: Store, state: LoadState, found: Sequence[StoredObject]) -> dict[str, Loaded]:
    """Return the entry of each object that has one. A local folder that was moved keeps its entries."""
    objects = current_objects(state)
    former = sorted(_vacated(objects)) if store.is_local else []
    return {
        each.key: objects[root + each.key]
        for root in [*former, store.root]
        for each in found
        if root + each.key in objects
    }


def _vacated(objects: Mapping[str, Loaded]) -> set[str]:
    return set(filter(is_vacated, {each.uri.removesuffix(each.name) for each in objects.values()}))


def current_objects(state: LoadState) -> Mapping[str, Loaded]:
    """Return the entries without the old ones for files that were found again in another folder."""
    if not (vacated := _vacated(state.objects)):
        return state.objects
    left = {uri for uri, each in state.objects.items() if uri.removesuffix(each.name) in vacated}
    refound = {(each.name, each.digest) for uri, each in state.objects.items() if uri not in left}
    return {
        uri: each for uri, each in state.objects.items() if uri not in left or (each.name, each.digest) not in refound
    }


def unchanged_objects(
    store: Store, destination: Destination, found: Sequence[StoredObject], known: dict[str, Loaded]
) -> dict[str, Loaded]:
    """Return the objects whose bytes are those last loaded. One that was rewritten at the same size must be read."""
    same = {each.key: known[each.key] for each in found if each.key in known and known[each.key].size == each.size}
    doubtful = [each for each in found if each.key in same and same[each.key].stamp != each.version]
    stamps = {
        each.key: each.version for each in found if each.key in same and same[each.key].uri != store.root + each.key
    }
    for file in each_fetched(store, doubtful):
        if file.digest == same[file.listed.key].digest:
            stamps[file.listed.key] = file.listed.version
        else:
            del same[file.listed.key]
    if restamped := [replace(same[key], uri=store.root + key, stamp=stamps[key]) for key in stamps if key in same]:
        destination.restamp(restamped)
    return same


def changed_after_append(keys: Sequence[str], table: str) -> DataError:
    return DataError(
        f"{listed(keys)} changed after being appended to {table}, and appending it again could double rows. "
        "Set `source.on_changed` to `append` or `skip`, or rebuild the table with --full-refresh."
    )


def refuse_losses(destination: Destination, state: LoadState, at_hand: Collection[str]) -> None:
    """Refuse a full refresh that would lose rows. `at_hand` are the URIs that the run can read again."""
    if not state.has_rows:
        return
    missing = [
        f"earlier contents of {each.name}"
        if each.uri in at_hand
        else each.name
        if each.uri.startswith(("query:", "towpath:"))
        else each.uri
        for each in current_objects(state).values()
        if each.uri not in at_hand or each.overwritten
    ]
    if not state.objects:
        missing = ["the rows that are in the table now"]
    if not missing and (table := destination.as_table) and (others := unrecorded_rows(table)):
        missing = [f"at least {counted(others, 'row')} that no load wrote"]
    if missing:
        raise DataError(
            f"A full refresh of {destination} would lose rows from {counted(len(missing), 'source')} "
            f"that this pipeline cannot read again: {listed(missing)}. "
            "To start over all the same, delete the table's rows first."
        )
