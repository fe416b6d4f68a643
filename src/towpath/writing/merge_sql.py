"""The statements that move staged rows into a table, in SQL that every destination takes."""

import datetime as dt
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from towpath.connectors.postgres.triggers import TriggerGuard, Upsert
from towpath.core.database import ForeignKey, Session, TableColumn
from towpath.errors import DataError, counted
from towpath.values.names import fold
from towpath.values.sql import Expression

ARRIVAL = "_towpath_arrival"


@dataclass(frozen=True)
class MergeSql:
    """In its statements, _t is the table and _s the stage: a plainer alias could be a column's name too."""

    session: Session
    label: str
    table: str
    stage: str
    columns: Sequence[TableColumn]  # of the table
    loaded: Sequence[TableColumn]
    date: dt.date
    guard: TriggerGuard | None = None  # if the table has triggers or rules

    def _staged(self) -> dict[str, str]:
        quote = self.session.quote
        return {each.name: self.session.from_scratch(f"_s.{quote(each.name)}", each.type) for each in self.loaded}

    def _named(self, names: Sequence[str]) -> list[str]:
        spelt = {fold(column.name): column.name for column in self.columns}
        return [self.session.quote(spelt[fold(name)]) for name in names]

    def _same(self, names: Sequence[str]) -> str:
        return " AND ".join(f"_t.{name} = _s.{name}" for name in self._named(names))

    def append(self, where: str = "TRUE") -> None:
        if staged := self._staged():
            self.session.execute(
                f"INSERT INTO {self.table} ({', '.join(map(self.session.quote, staged))}) {self.session.overriding} "
                f"SELECT {', '.join(staged.values())} FROM {self.stage} AS _s WHERE {where}"
            )

    def _upsert(self, key: Sequence[str], scope: str = "TRUE") -> None:
        same = f"{self._same(key)} AND {scope}"
        changes = [
            f"{self.session.quote(name)} = {sql}"
            for name, sql in self._staged().items()
            if fold(name) not in map(fold, key)
        ]
        if self.guard:
            updated = [each for each in self.loaded if fold(each.name) not in map(fold, key)]
            upsert = Upsert(self.session, self.stage, same, updated)
            upsert.remember_differences()
        if changes:
            self.session.execute(
                f"UPDATE {self.table} AS _t SET {', '.join(changes)} FROM {self.stage} AS _s WHERE {same}"
            )
        self.append(f"NOT EXISTS (SELECT 1 FROM {self.table} AS _t WHERE {same})")
        if self.guard:
            present = " AND ".join(f"_s.{name} IS NOT NULL" for name in self._named(key))
            self.guard.refuse_unmerged(upsert, present)

    def _comparable(self) -> dict[str, str]:
        staged = self._staged()
        return {each.name: self.session.comparable(staged[each.name], each.type) for each in self.loaded}

    def _identical(self) -> dict[str, str]:
        """For each loaded column, the condition that the table and the stage hold the same value."""
        conditions = {}
        for column, new in zip(self.loaded, self._comparable().values(), strict=True):
            old = self.session.comparable(f"_t.{self.session.quote(column.name)}", column.type)
            conditions[column.name] = f"({old} = {new} OR ({old} IS NULL AND {new} IS NULL))"
        return conditions

    def _discarding(self, arrivals: str) -> str:
        return f"DELETE FROM {self.stage} WHERE {ARRIVAL} IN ({arrivals})"

    def refuse_null_keys(self, key: Sequence[str], source: str) -> None:
        for name, sql in zip(key, self._named(key), strict=True):
            self.session.refuse(
                f"SELECT COUNT(*) FROM {self.stage} WHERE {sql} IS NULL",
                lambda rows, name=name: DataError(  # type: ignore[misc]
                    f"{source}, column `{name}`: the value is NULL in {counted(rows, 'row')}, "
                    "but it is part of `destination.key`."
                ),
            )

    def _ranked(self, function: str, key: Sequence[str], order: Sequence[str], selected: str) -> str:
        """The stage with each row's place among those of its key, the highest first."""
        ranking = ", ".join(f"{name} DESC NULLS LAST" for name in order)
        window = f"PARTITION BY {', '.join(self._named(key))} ORDER BY {ranking}"
        return f"(SELECT {selected}, {function} OVER ({window}) AS _towpath_place FROM {self.stage} AS _s) AS ranked"

    def keeping_latest(self, key: Sequence[str], order_by: Sequence[str]) -> str:
        """The statement that leaves one staged row for each key."""
        ranked = self._ranked("ROW_NUMBER()", key, [*self._named(order_by), ARRIVAL], ARRIVAL)
        return self._discarding(f"SELECT {ARRIVAL} FROM {ranked} WHERE _towpath_place > 1")

    def repeats_a_key(self, key: Sequence[str]) -> bool:
        names = ", ".join(self._named(key))
        return bool(self.session.query(f"SELECT 1 FROM {self.stage} GROUP BY {names} HAVING COUNT(*) > 1 LIMIT 1"))

    def first_tie(
        self, key: Sequence[str], order_by: Sequence[str], ignored: Collection[str]
    ) -> tuple[Any, ...] | None:
        """Of two different rows that `order_by` cannot choose between: their arrivals, and then their key."""
        keys = {f"k{at}": name for at, name in enumerate(self._named(key))}
        compared = [sql for name, sql in self._comparable().items() if fold(name) not in ignored]
        values = {f"v{at}": sql for at, sql in enumerate(compared)}
        selected = ", ".join([ARRIVAL, *(f"{sql} AS {alias}" for alias, sql in (keys | values).items())])
        ranked = self._ranked("RANK()", key, self._named(order_by or key), selected)
        grouped = ", ".join(keys)
        different = (
            f"SELECT {grouped}, MIN({ARRIVAL}) AS arrival FROM {ranked} WHERE _towpath_place = 1 "
            f"GROUP BY {', '.join(keys | values)}"
        )
        ties = self.session.query(
            f"SELECT MIN(arrival), MAX(arrival), {grouped} FROM ({different}) AS different "
            f"GROUP BY {grouped} HAVING COUNT(*) > 1 ORDER BY 1 LIMIT 1"
        )
        return ties[0] if ties else None

    def _table_wins(self, order_by: Sequence[str]) -> str:
        wins = "FALSE"
        for name in reversed(self._named(order_by)):
            higher = f"_t.{name} > _s.{name} OR (_t.{name} IS NOT NULL AND _s.{name} IS NULL)"
            level = f"_t.{name} = _s.{name} OR (_t.{name} IS NULL AND _s.{name} IS NULL)"
            wins = f"({higher} OR (({level}) AND {wins}))"
        return wins

    def would_change(self, key: Sequence[str], order_by: Sequence[str], ignored: Collection[str]) -> bool:
        """Whether a merge would add a row, or change one outside the `ignored` columns."""
        same = " AND ".join(["TRUE", *(sql for name, sql in self._identical().items() if fold(name) not in ignored)])
        absent = f"_t.{self._named(key)[0]} IS NULL"
        return bool(
            self.session.query(
                f"SELECT 1 FROM {self.stage} AS _s LEFT JOIN {self.table} AS _t ON {self._same(key)} "
                f"WHERE {absent} OR NOT COALESCE(({same}) OR {self._table_wins(order_by)}, FALSE) LIMIT 1"
            )
        )

    def merge(self, key: Sequence[str], order_by: Sequence[str]) -> None:
        """Afterwards the stage holds just the rows that won."""
        if order_by:
            losers = f"SELECT _s.{ARRIVAL} FROM {self.stage} AS _s JOIN {self.table} AS _t ON {self._same(key)}"
            self.session.execute(self._discarding(f"{losers} WHERE {self._table_wins(order_by)}"))
        self._upsert(key)

    def _condition(self, text: str, prefix: str) -> str:
        names = {column.name: prefix + self.session.quote(column.name) for column in self.columns}
        return Expression(text).sql(self.session.dialect, names, self.date)

    def refuse_outside(self, condition: str) -> None:
        if self.loaded:
            inside = Expression(condition).sql(self.session.dialect, self._staged(), self.date)
            self.session.refuse(
                f"SELECT COUNT(*) FROM {self.stage} AS _s WHERE NOT COALESCE({inside}, FALSE)",
                lambda rows: DataError(
                    f"{self.label}: `replace_where: {condition}` does not hold for {counted(rows, 'new row')}, "
                    "which a rerun would double. Widen it, or add a `where` filter."
                ),
            )

    def clear(self, condition: str | None) -> None:
        if condition:
            self.session.execute(f"DELETE FROM {self.table} WHERE {self._condition(condition, '')}")
        else:
            self.session.clear(self.table)
        if self.guard:
            self.guard.refuse_kept(self._condition(condition, "_t.") if condition else "TRUE")

    def count(self, condition: str | None) -> int:
        """The rows that `clear` would remove."""
        if condition and not {fold(each.name) for each in self.columns}.issuperset(
            map(fold, Expression(condition).columns)
        ):
            return 0  # it names a column that this load adds
        where = f" WHERE {self._condition(condition, '')}" if condition else ""
        return int(str(self.session.query(f"SELECT COUNT(*) FROM {self.table}{where}")[0][0]))

    def replace_referenced(self, condition: str | None, keys: Sequence[ForeignKey]) -> bool:
        """Replace rows that other tables point at. Those that come back are updated, so no delete cascades.

        Says whether any could come back.
        """
        scope = self._condition(condition, "_t.") if condition else "TRUE"
        identity = list(dict.fromkeys(name for key in keys for name in key.referenced))
        can_return = set(map(fold, identity)) <= {fold(column.name) for column in self.loaded}
        gone = scope
        if can_return:
            gone += f" AND NOT EXISTS (SELECT 1 FROM {self.stage} AS _s WHERE {self._same(identity)})"
        for key in keys:
            pairs = zip(map(self.session.quote, key.columns), self._named(key.referenced), strict=True)
            points = " AND ".join(f"_c.{theirs} = _t.{ours}" for theirs, ours in pairs)
            staying = f"(SELECT * FROM {self.table} AS _t WHERE NOT COALESCE({gone}, FALSE))"
            self.session.refuse(
                f"SELECT COUNT(*) FROM {staying if key.inward else key.table} AS _c "
                f"JOIN {self.table} AS _t ON {points} WHERE {gone}",
                lambda rows, key=key: DataError(  # type: ignore[misc]
                    f"Replacing {self.label} would break the foreign key of {counted(rows, 'row')} in {key.label}. "
                    "Load the rows that they refer to, or use `mode: merge`."
                ),
            )
        self.session.execute(f"DELETE FROM {self.table} AS _t WHERE {gone}")
        if self.guard:
            self.guard.refuse_kept(gone)
        if not can_return:
            self.append()
            return False
        names = self._named(identity)
        present = " AND ".join(f"{name} IS NOT NULL" for name in names)
        self.session.refuse(
            f"SELECT COUNT(*) FROM (SELECT 1 AS one FROM {self.stage} WHERE {present} "
            f"GROUP BY {', '.join(names)} HAVING COUNT(*) > 1) AS repeats",
            lambda rows: DataError(
                f"{self.label}: the new rows repeat {counted(rows, 'value')} of {', '.join(identity)}."
            ),
        )
        self._upsert(identity, scope)
        return True
