"""One build of a model, in BigQuery's SQL, whichever database then runs it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import sqlglot
from sqlglot import exp

from towpath.core.database import Refusal
from towpath.dataform.actions import Action
from towpath.dataform.keys import checks_of_new_rows, checks_of_old_rows
from towpath.dataform.scripts import changes_rows_of, fits_a_transaction, lasts_a_session, renamed
from towpath.errors import DataError, listed
from towpath.values.names import fold

STAGE = "towpath_new_rows"


@dataclass(frozen=True)
class ColumnChange:
    loaded: list[str]
    added: list[str]
    dropped: list[str]


@dataclass(frozen=True)
class Build:
    model: Action
    is_incremental: bool

    @classmethod
    def of(cls, model: Action, *, is_a_table_now: bool, full_refresh: bool) -> "Build":
        may_add = model.kind == "incremental" and (not full_refresh or bool(model.given.get("protected")))
        return cls(model, may_add and is_a_table_now)

    @cached_property
    def query(self) -> str:
        return self.model.query(incremental=self.is_incremental)

    @cached_property
    def before(self) -> list[str]:
        return self.model.operations("Pre", incremental=self.is_incremental)

    @cached_property
    def after(self) -> list[str]:
        return self.model.operations("Post", incremental=self.is_incremental)

    @property
    def _key(self) -> list[str]:
        if self._overwrites or self.model.kind != "incremental":
            return []
        return [f"`{name.strip('`')}`" for name in self.model.given.get("uniqueKey", [])]

    @property
    def appends(self) -> bool:
        """Whether a second run of this build could add the same rows again."""
        return self.is_incremental and not self._key and not self._overwrites

    @property
    def _overwrites(self) -> bool:
        return self.model.given.get("incrementalStrategy") == "INSERT_OVERWRITE"

    def column_change(self, old: Sequence[str], new: Sequence[str]) -> ColumnChange:
        """Apply `onSchemaChange` to a query whose columns differ from the table's."""
        policy = self.model.given.get("onSchemaChange", "IGNORE")
        added = [name for name in new if fold(name) not in map(fold, old)]
        missing = [name for name in old if fold(name) not in map(fold, new)]
        keys = [name for name in missing if f"`{fold(name)}`" in map(fold, self._key)]
        if keys or (missing and policy != "SYNCHRONIZE") or (added and policy == "FAIL"):
            raise DataError(
                f"{self.model}: its query has {f'lost {listed(missing)}' if missing else f'gained {listed(added)}'}, "
                f"which `onSchemaChange: {policy}` does not allow. Change that, or run with --full-refresh."
            )
        added = [] if policy == "IGNORE" else added
        return ColumnChange([name for name in old if name not in missing] + added, added, missing)

    def key_checks(self, rows: str) -> Iterator[tuple[str, Refusal]]:
        """Yield the checks of the `uniqueKey`. `rows` names the table that holds the query's result."""
        if self._key:
            yield from checks_of_new_rows(self.model, self._key, rows)

    def merge_checks(self, columns: ColumnChange) -> Iterator[tuple[str, Refusal]]:
        """Yield the checks that must pass before the staged rows are merged into the table."""
        yield from self.key_checks(STAGE)
        if self._key:
            yield from checks_of_old_rows(self.model, self._key, STAGE, self._scope(columns), self._match(columns))

    def _scope(self, columns: ColumnChange) -> list[str]:
        """Return the conditions on the rows that an incremental build may change."""
        options = self.model.options
        scope = [each for each in options.get("incrementalPredicates", []) if each.strip()]
        if condition := options.get("updatePartitionFilter"):
            scope.append(_qualified(condition, columns.loaded + columns.dropped))
        return [f"({each})" for each in scope]

    def _match(self, columns: ColumnChange) -> str:
        same = [f"DATAFORM_DEST.{name} = DATAFORM_SOURCE.{name}" for name in self._key]
        return " AND ".join(same + self._scope(columns))

    def additions(self, columns: ColumnChange) -> list[str]:
        """Return the statements that bring the staged rows into the table, with the aliases that Dataform documents."""
        table, names = self.model.sql, [f"`{name}`" for name in columns.loaded]
        insert = f"INSERT INTO {table} ({', '.join(names)}) SELECT {', '.join(names)} FROM {STAGE} AS DATAFORM_SOURCE"
        if self._key:
            same = self._match(columns)
            changes = ", ".join(f"{name} = DATAFORM_SOURCE.{name}" for name in names)
            # In this order, since the update may move a row out of the scope, where it would then seem to be missing.
            return [
                f"{insert} WHERE NOT EXISTS (SELECT 1 FROM {table} AS DATAFORM_DEST WHERE {same})",
                f"UPDATE {table} AS DATAFORM_DEST SET {changes} FROM {STAGE} AS DATAFORM_SOURCE WHERE {same}",
            ]
        if not self._overwrites:
            return [insert]
        partition = self.model.options["partitionBy"]
        touched = (
            f"({partition} IN (SELECT DISTINCT {partition} FROM {STAGE}) "
            f"OR ({partition} IS NULL AND EXISTS (SELECT 1 FROM {STAGE} WHERE {partition} IS NULL)))"
        )
        return [f"DELETE FROM {table} AS DATAFORM_DEST WHERE {' AND '.join([touched, *self._scope(columns)])}", insert]

    def unpublished(self, query: str, columns: Sequence[str] = ()) -> list[str]:
        """Return a script that runs a query on the rows the model would have had. Only incrementals need `columns`."""
        table, rows = self.model.sql, self.query
        if self.is_incremental:
            names = ", ".join(f"`{name}`" for name in columns)
            same = " AND ".join(f"old_row.{name} = new_row.{name}" for name in self._key)
            kept = f" WHERE NOT EXISTS (SELECT 1 FROM ({rows}) AS new_row WHERE {same})" if same else ""
            rows = f"SELECT {names} FROM ({rows}) AS new_rows UNION ALL SELECT {names} FROM {table} AS old_row{kept}"
        return [*filter(lasts_a_session, self.before), renamed(table, query, f"({rows})")]

    def around_the_transaction(self) -> tuple[list[str], list[str], list[str], list[str]]:
        """Split the operations into those before, at the start of, at the end of and after BigQuery's transaction."""
        before, after = self.before, self.after
        first = next((at for at, each in enumerate(before) if changes_rows_of(self.model.sql, each)), len(before))
        first = max([first, *(at + 1 for at, each in enumerate(before) if not fits_a_transaction(each))])
        last = next((at for at, each in enumerate(after) if not fits_a_transaction(each)), len(after))
        return before[:first], before[first:], after[:last], after[last:]


def _qualified(condition: str, columns: Sequence[str]) -> str:
    """Qualify each of the table's columns in an `updatePartitionFilter`, since the new rows have the same names."""
    try:
        tree = sqlglot.parse_one(condition, dialect="bigquery")
    except sqlglot.errors.SqlglotError:
        return f"DATAFORM_DEST.{condition}"  # as Dataform sends it
    names = [each.parts[0] for each in tree.find_all(exp.Column) if not each.find_ancestor(exp.Select)]
    starts = [each.meta["start"] for each in names if fold(each.name) in map(fold, columns) and "start" in each.meta]
    for start in sorted(starts, reverse=True):
        condition = f"{condition[:start]}DATAFORM_DEST.{condition[start:]}"
    return condition
