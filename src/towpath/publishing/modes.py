"""The statements that move staged rows into a table, in SQL that every destination takes."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass

from towpath.databases.base import ForeignKey, Session, TableColumn
from towpath.errors import DataError, counted
from towpath.sql import Expression
from towpath.values.names import fold

ARRIVAL = "_towpath_arrival"


@dataclass(frozen=True)
class Move:
    """In its statements, _t is the table and _s the stage: a plainer alias could be a column's name too."""

    session: Session
    label: str
    table: str
    stage: str
    columns: Sequence[TableColumn]  # of the table
    loaded: Sequence[TableColumn]
    date: dt.date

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
        if changes:
            self.session.execute(
                f"UPDATE {self.table} AS _t SET {', '.join(changes)} FROM {self.stage} AS _s WHERE {same}"
            )
        self.append(f"NOT EXISTS (SELECT 1 FROM {self.table} AS _t WHERE {same})")

    def _discard(self, arrivals: str) -> None:
        self.session.execute(f"DELETE FROM {self.stage} WHERE {ARRIVAL} IN ({arrivals})")

    def refuse_null_keys(self, key: Sequence[str], source: str) -> None:
        for name, sql in zip(key, self._named(key), strict=True):
            self.session.refuse(
                f"SELECT COUNT(*) FROM {self.stage} WHERE {sql} IS NULL",
                lambda rows, name=name: DataError(  # type: ignore[misc]
                    f"{source}, column `{name}`: the value is NULL in {counted(rows, 'row')}, "
                    "but it is part of `destination.key`."
                ),
            )

    def keep_latest(self, key: Sequence[str], order_by: Sequence[str]) -> None:
        """Leave one staged row for each key."""
        order = self._named(order_by)
        ranking = ", ".join([*(f"{name} DESC NULLS LAST" for name in order), f"{ARRIVAL} DESC"])
        self._discard(
            f"SELECT {ARRIVAL} FROM (SELECT {ARRIVAL}, ROW_NUMBER() OVER (PARTITION BY {', '.join(self._named(key))} "
            f"ORDER BY {ranking}) AS place FROM {self.stage}) AS ranked WHERE place > 1"
        )

    def merge(self, key: Sequence[str], order_by: Sequence[str]) -> None:
        """Afterwards the stage holds just the rows that won."""
        if order := self._named(order_by):
            table_wins = "FALSE"
            for name in reversed(order):
                higher = f"_t.{name} > _s.{name} OR (_t.{name} IS NOT NULL AND _s.{name} IS NULL)"
                level = f"_t.{name} = _s.{name} OR (_t.{name} IS NULL AND _s.{name} IS NULL)"
                table_wins = f"({higher} OR (({level}) AND {table_wins}))"
            self._discard(
                f"SELECT _s.{ARRIVAL} FROM {self.stage} AS _s JOIN {self.table} AS _t ON {self._same(key)} "
                f"WHERE {table_wins}"
            )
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

    def replace_referenced(self, condition: str | None, keys: Sequence[ForeignKey]) -> None:
        """Replace rows that other tables point at. Those that come back are updated, so no delete cascades."""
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
        if not can_return:
            self.append()
            return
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
