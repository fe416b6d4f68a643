"""The transactions that were open in a source when a snapshot was taken.

Their rows are invisible to it, and may turn up later with cursor values below its highest.
"""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

LINGER_SECONDS = 0.3


@dataclass(frozen=True)
class OpenTransactions:
    names: frozenset[str] = frozenset()
    lingering: frozenset[str] = frozenset()  # those that had been open for a while
    writing: frozenset[str] = frozenset()
    # A standby cannot name its primary's transactions. It knows only that their ids lie in this range.
    ids: tuple[int, int] = (0, 0)

    def outlast(self, earlier: OpenTransactions, *, is_numbered: bool) -> bool:
        """Whether one that could write behind the cursor was already open at the earlier snapshot.

        One that has just begun is covered by a look-back in time, but any amount of numbers can be drawn in a moment.
        """
        feared = self.lingering | self.writing if is_numbered else self.lingering
        return bool(feared & earlier.names) or self.ids[0] < min(self.ids[1], earlier.ids[1])


def open_around(look: Callable[[], Mapping[str, bool]], take_snapshot: Callable[[], object]) -> OpenTransactions:
    """`look` names the source's other open transactions, each with whether it has written anything."""
    before = first = look()
    if first:
        time.sleep(LINGER_SECONDS)
        before = look()
    take_snapshot()
    after = look()
    writing = frozenset(name for seen in (before, after) for name, has_written in seen.items() if has_written)
    return OpenTransactions(frozenset([*before, *after]), frozenset(first.keys() & before.keys()), writing)
