"""Whether a full refresh is safe."""

from collections.abc import Collection

from towpath.core import LoadState
from towpath.errors import DataError, counted, listed
from towpath.sources.files.changes import current_objects
from towpath.writing.destination import Destination
from towpath.writing.history import unrecorded_rows


def refuse_losses(destination: Destination, state: LoadState, at_hand: Collection[str]) -> None:
    """`at_hand` are the URIs that the run can read again."""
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
