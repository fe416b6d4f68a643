"""How a pipeline feeds each column of its table, compared with what the record says of its earlier loads.

That shows when an edit leaves old rows that no longer suit the pipeline: keys that can never match again, and clear
values in a column that is now dropped or hashed.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import partial

import msgspec

from towpath.databases.base import Refusal, Session, TableColumn, Target
from towpath.errors import OutdatedRowsError, counted, listed
from towpath.filters.lineage import derivation_of, fate_of
from towpath.filters.steps import Filters
from towpath.identity import digest
from towpath.publishing.record import COLUMN, Loaded, Record
from towpath.values.names import fold
from towpath.values.types import TYPES, is_native


class Feed(msgspec.Struct, frozen=True, omit_defaults=True):
    """One pipeline's way of filling one column."""

    source: str = ""  # the source's column that it is made from, if there is just one
    steps: str = ""  # a digest of the SQL and the hash keys that make it
    code: str = ""  # a digest of the Python filters that it passes through
    is_rewritten: bool = False  # whether those were seen to change its values, which is watched for keys only
    is_hashed: bool = False
    is_key: bool = False


class Feeds:
    def __init__(self, feeder: str, target: Target, record: Record, filters: Filters) -> None:
        """`feeder` names the pipeline, or its route."""
        self._feeder, self._target, self._record, self._filters = feeder, target, record, filters
        self._columns = record.open_columns
        self._all = {name: msgspec.json.decode(text, type=dict[str, Feed]) for name, text in record.feeds.items()}
        self._before = {name: feeds[feeder] for name, feeds in self._all.items() if feeder in feeds}
        self._key = list(map(fold, target.destination.key))

    def _now(self, name: str) -> Feed:
        filters, made = self._filters, derivation_of(name, self._filters.all_steps)
        steps = [filters.secrets[text] if kind == "hash" else text for kind, text in made.steps]
        code = digest([filters.code[each] for each in made.python])[:16] if made.python else ""
        before = self._before.get(name, Feed())
        return Feed(
            source=min(made.inputs) if len(made.inputs) == 1 else "",
            steps=digest(steps)[:16] if steps else "",
            code=code,
            is_rewritten=(before.is_rewritten and before.code == code)
            or any(needed & filters.rewritten[each] for each, needed in made.python.items()),
            is_hashed=bool(made.steps) and made.steps[0][0] == "hash",
            is_key=name in self._key,
        )

    def to_record(self, loaded: Sequence[TableColumn], *, resets: bool) -> list[Loaded]:
        """The record's rows for the columns whose feeds have changed. After a reset that is all of ours."""
        ours = {
            name: msgspec.structs.replace(feed, is_key=False)
            for name, feed in self._before.items()
            if not self._is_masked(name, feed)
        }
        ours |= {fold(each.name): self._now(fold(each.name)) for each in loaded}
        rows = []
        for name in sorted(ours.keys() | self._before.keys()):
            old = {} if resets else self._all.get(name, {})
            new = {feeder: feed for feeder, feed in old.items() if feeder != self._feeder}
            new |= {self._feeder: ours[name]} if name in ours else {}
            if new != old:
                rows.append(Loaded(COLUMN + name, f"the column {name}", stamp=msgspec.json.encode(new).decode()))
        return rows

    def notes(self, loaded: Sequence[TableColumn]) -> list[str]:
        fed = {fold(each.name) for each in loaded}
        unfed = [
            each.name
            for each in self._columns
            if (name := fold(each.name)) not in fed
            and (name in self._before or not (each.has_default or self._all.get(name)))
        ]
        return [f"In the table, but not fed by this load: {listed(unfed, 30)}"] if fed and unfed else []

    def refuse_other_keys(self, session: Session, loaded: Sequence[TableColumn]) -> None:
        """For a merge into old rows, each of which would get a twin under its new key."""
        spelt = {fold(each.name): each.name for each in self._record.table.columns} if self._record.table else {}
        in_source = self._filters.inputs if self._filters.steps else {fold(each.name) for each in loaded}
        remedy = "undo the edit, or delete the table's rows and then refresh it in full."
        for name in self._key:
            before, now = self._before.get(name), self._now(name)
            if name not in spelt or (before and _gives_other_values(before, now, in_source)):
                raise OutdatedRowsError(
                    f"{self._target.name}: the values of `{spelt.get(name, name)}`, which is part of "
                    "`destination.key`, are not made as they were for the table's rows, so those would be doubled.",
                    remedy,
                )
        if self._before and set(self._key) != {name for name, feed in self._before.items() if feed.is_key}:
            key = [session.quote(spelt[name]) for name in self._key]
            unsound = " OR ".join(["COUNT(*) > 1", *(f"{name} IS NULL" for name in key)])
            if session.query(f"SELECT 1 FROM {session.table} GROUP BY {', '.join(key)} HAVING {unsound} LIMIT 1"):
                raise OutdatedRowsError(
                    f"{self._target.name}: `destination.key` has changed to {listed(self._key)}, "
                    "which is NULL or repeated in rows of the table.",
                    remedy,
                )

    def _is_masked(self, name: str, feed: Feed) -> bool:
        """Whether the filters now drop or hash what the column was fed."""
        fate = fate_of(name if feed.steps else feed.source or name, self._filters.all_steps, self._filters.removed)
        return fate.name is None or (fate.is_hashed and not feed.is_hashed)

    def exposed(self, loaded: Collection[TableColumn] = ()) -> list[tuple[TableColumn, bool]]:
        """The columns that may hold clear values that are now masked, each with whether it takes the hashes."""
        found, fed = [], {fold(each.name) for each in loaded}
        for column in self._columns:
            name = fold(column.name)
            now = self._now(name)
            is_text = column.type == TYPES["string"] or is_native(column.type)
            if before := self._before.get(name):
                is_exposed = not before.is_hashed and (now.is_hashed or self._is_masked(name, before))
            elif self._before or self._all.get(name):
                is_exposed = False
            else:  # The record does not say. A column that someone else may have filled is theirs.
                is_ours = self._record.has_one_maker and not column.has_default
                is_exposed = now.is_hashed or (is_ours and self._is_masked(name, Feed()))
            if is_exposed and (name not in fed or (now.is_hashed and is_text)):
                found.append((column, now.is_hashed and is_text))
        return found

    def clear_values(
        self, session: Session, table: str, loaded: Collection[TableColumn] = (), *, resets: bool = False
    ) -> Iterator[tuple[str, Refusal]]:
        """Queries that count them, in the table as it would be after the load and among its kept bad rows."""
        exposed = self.exposed(loaded)
        kept = f"destination = {session.literal(session.key)} AND content IS NOT NULL"
        forget = f"UPDATE {session.state('rejects')} SET content = NULL WHERE {kept}"
        for column, takes_hashes in exposed:
            name = session.quote(column.name)
            is_clear = f"{name} IS NOT NULL"
            if takes_hashes:
                is_clear = f"LENGTH({name}) <> 64 OR LTRIM({name}, '0123456789abcdef') <> ''"
            mend = f"UPDATE {session.table} SET {name} = NULL WHERE {is_clear}"
            if not takes_hashes:
                mend += f" (or ALTER TABLE {session.table} DROP COLUMN {name})"
            yield f"SELECT COUNT(*) FROM {table} WHERE {is_clear}", partial(self._refusal, column.name, "row", mend)
        if not resets and any(fold(each.name) in self._before for each, _ in exposed):
            count = f"SELECT COUNT(*) FROM {session.state('rejects')} WHERE {kept}"
            yield count, partial(self._refusal, listed(each.name for each, _ in exposed), "kept bad row", forget)

    def _refusal(self, column: str, noun: str, mend: str, rows: int) -> Exception:
        return OutdatedRowsError(
            f"{self._target.name}: a filter now drops or hashes `{column}`, "
            f"but its clear values remain in {counted(rows, noun)}.",
            f"remove them with this SQL: {mend}",
        )


def _gives_other_values(before: Feed, now: Feed, in_source: Collection[str]) -> bool:
    """A source column that has merely been renamed is no longer there under its old name."""
    return (
        before.steps != now.steps
        or (before.code != now.code and (before.is_rewritten or now.is_rewritten))
        or (before.source != now.source and before.source in in_source)
    )
