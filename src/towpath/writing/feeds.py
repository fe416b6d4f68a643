"""How a pipeline feeds each column of its table, beside what the load state says of its earlier loads.

That shows when an edit leaves old rows that no longer suit the pipeline: see `clear_values` and `changed_keys`.
"""

from collections.abc import Callable, Sequence

import msgspec

from towpath.core import Loaded, LoadState, TableColumn
from towpath.core.identity import digest
from towpath.errors import listed
from towpath.filters.lineage import derivation_of, fate_of
from towpath.filters.steps import Filters
from towpath.values.names import fold
from towpath.writing.state_tables import COLUMN
lazy from towpath.writing.destination import Destination

SEVERAL = "several"  # stands for the code, where the table's rows have been through different versions of it


class Feed(msgspec.Struct, frozen=True, omit_defaults=True):
    """One feeder's way of filling one column."""

    origin: str = ""
    source: str = ""  # the source's column that it is made from, if there is just one
    steps: str = ""  # a digest of the SQL and the hash keys that make it
    code: str = ""  # a digest of the Python filters that it passes through
    is_made: bool = False  # by one of those
    is_hashed: bool = False
    is_assumed: bool = False  # for rows that were loaded before feeds were recorded
    # The rest is kept for keys only.
    is_key: bool = False
    is_rewritten: bool = False  # whether a Python filter was seen to change its values
    header: str = ""
    reading: str = ""
    timezone: str = ""


class Feeds:
    """The feeds of one feeder, which is a pipeline or one of its routes.

    Args:
        origin: A digest of what the feeder reads, by which it is still known after it has been renamed.
        reading: Gives the header that a source column is read from, and the SQL or settings that make its values.
    """

    def __init__(
        self,
        feeder: str,
        origin: str,
        reading: Callable[[str], tuple[str, Sequence[str]]],
        destination: Destination,
        state: LoadState,
        filters: Filters,
    ) -> None:
        self.destination, self.state, self.filters = destination, state, filters
        self.key = list(map(fold, destination.options.key))
        self._feeder, self._origin, self._reading = feeder, origin, reading
        self.everyones = {name: msgspec.json.decode(text, type=dict[str, Feed]) for name, text in state.feeds.items()}
        origins = {name: feed.origin for feeds in self.everyones.values() for name, feed in feeds.items()}
        known_as = feeder
        if known_as not in origins:
            known_as = next((name for name, each in origins.items() if each == origin), known_as)
        self.before = {name: feeds[known_as] for name, feeds in self.everyones.items() if known_as in feeds}

    def now(self, name: str) -> Feed:
        filters, made = self.filters, derivation_of(name, self.filters.all_steps)
        steps = [filters.secrets[text] if kind == "hash" else text for kind, text in made.steps]
        code = digest([filters.code[each] for each in made.python])[:16] if made.python else ""
        source = min(made.inputs) if len(made.inputs) == 1 else ""
        feed = Feed(
            origin=self._origin,
            source=source,
            steps=digest(steps)[:16] if steps else "",
            code=code,
            is_made=bool(code and source) and not steps and fate_of(source, filters.all_steps, {}).name is None,
            is_hashed=any(kind == "hash" for kind, _ in made.steps),
        )
        if name not in self.key:
            return feed
        before = self.before.get(name, Feed())
        readings = [self._reading(each) for each in sorted(made.inputs)]
        settings = [each for _, settings in readings for each in settings]
        return msgspec.structs.replace(
            feed,
            is_key=True,
            is_rewritten=(before.is_rewritten and before.code == code)
            or any(needed & filters.rewritten[each] for each, needed in made.python.items()),
            header=readings[0][0] if source else "",
            reading=digest(settings)[:16] if settings else "",
            timezone=self.destination.timezone,
        )

    def is_masked(self, name: str, feed: Feed) -> bool:
        """Say whether the filters now drop or hash what the column was fed."""
        steps = self.filters.all_steps
        if feed.is_made or feed.is_assumed:
            steps = steps[max((at + 1 for at, step in enumerate(steps) if step.python), default=0) :]
        if feed.is_assumed:  # It may be someone else's column, so it counts only where a filter names it.
            steps = [step for step in steps if not step.select]
        is_derived = feed.steps or feed.is_made
        fate = fate_of(name if is_derived else feed.source or name, steps, self.filters.removed)
        return fate.name is None or (fate.is_hashed and not feed.is_hashed)

    def to_record(self, loaded: Sequence[TableColumn], *, resets: bool, is_all: bool = False) -> list[Loaded]:
        """Return state rows for the columns whose feeds have changed. With `is_all`, every old row was loaded anew."""
        ours = {
            name: msgspec.structs.replace(feed, is_key=False)
            for name, feed in self.before.items()
            if not (feed.is_assumed or self.is_masked(name, feed))
        }
        for name in (fold(each.name) for each in loaded):
            ours[name] = now = self.now(name)
            if now.is_key and not (resets or is_all) and self.before.get(name, now).code != now.code:
                ours[name] = msgspec.structs.replace(now, code=SEVERAL)
        return self._rows(ours, resets=resets)

    def to_assume(self) -> list[Loaded]:
        """Return state rows for a table that has no feeds yet, once a run has found all its input loaded."""
        if self.everyones or not self.state.version:
            return []
        feeds = {(name := fold(each.name)): self.now(name) for each in self.state.open_columns}
        assumed = {name: msgspec.structs.replace(feed, is_assumed=True) for name, feed in feeds.items()}
        return self._rows({name: feed for name, feed in assumed.items() if not self.is_masked(name, feed)})

    def _rows(self, ours: dict[str, Feed], *, resets: bool = False) -> list[Loaded]:
        rows = []
        for name in sorted(ours.keys() | self.before.keys()):
            old = {} if resets else self.everyones.get(name, {})
            new = {feeder: feed for feeder, feed in old.items() if feeder != self._feeder}
            new |= {self._feeder: ours[name]} if name in ours else {}
            if new != old:
                rows.append(Loaded(COLUMN + name, f"the column {name}", stamp=msgspec.json.encode(new).decode()))
        return rows

    def notes(self, loaded: Sequence[TableColumn]) -> list[str]:
        fed = {fold(each.name) for each in loaded}
        certain = {name for name, feed in self.before.items() if not feed.is_assumed}
        theirs = {name for name, feeds in self.everyones.items() if feeds and name not in self.before}
        unfed = [
            each.name
            for each in self.state.open_columns
            if (name := fold(each.name)) not in fed and (name in certain or not (each.has_default or name in theirs))
        ]
        return [f"In the table, but not fed by this load: {listed(unfed, 30)}"] if fed and unfed else []
