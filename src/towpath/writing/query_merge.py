"""What is particular to merging a query's rows, which come in no order of arrival and may have come before."""

from collections.abc import Collection
from dataclasses import dataclass

from towpath.config.destinations import TableOptions
from towpath.errors import DataError, listed
from towpath.writing.merge_sql import MergeSql


@dataclass(frozen=True)
class QueryMerge:
    label: str
    destination: TableOptions
    reads_again: bool  # whether a cursor's look-back reads rows that are no news
    stamps: Collection[str]  # the columns that differ each time a row is read, folded

    def keep_one_row_a_key(self, move: MergeSql) -> None:
        """Raises DataError if that would be a choice between different rows that nothing has decided."""
        key, order_by = self.destination.key, self.destination.order_by
        if not move.repeats_a_key(key):
            return
        if tie := move.first_tie(key, order_by, self.stamps):
            first, last, *values = tie
            raise DataError(
                f"{self.label}, rows {first + 1:,} and {last + 1:,}: they differ, but have the same `destination.key` "
                f"({listed(key)}), so one would be lost from {move.label}. "
                "Add the columns that tell them apart to the key, or say which wins with `destination.order_by`.",
                f"Their key is {listed(values)}.",
            )
        move.session.query(move.keeping_latest(key, order_by))

    def has_news(self, move: MergeSql) -> bool:
        return move.would_change(self.destination.key, self.destination.order_by, self.stamps)
