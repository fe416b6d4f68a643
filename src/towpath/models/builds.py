"""One build of a model, in BigQuery's SQL, whichever database then runs it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from towpath.databases.base import Refusal
from towpath.errors import DataError, counted, listed
from towpath.models.actions import Action
from towpath.models.scripts import changes_rows_of, fits_a_transaction, lasts_a_session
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
        return [] if self._overwrites else [f"`{name.strip('`')}`" for name in self.model.given.get("uniqueKey", [])]

    @property
    def _overwrites(self) -> bool:
        return self.model.given.get("incrementalStrategy") == "INSERT_OVERWRITE"

    def column_change(self, old: Sequence[str], new: Sequence[str]) -> ColumnChange:
        """What `onSchemaChange` makes of a query whose columns differ from the table's."""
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

    def refusals(self) -> Iterator[tuple[str, Refusal]]:
        """A merge would insert each of several new rows with one key."""
        if key := self._key:
            present = " AND ".join(f"{name} IS NOT NULL" for name in key)
            repeats = f"SELECT 1 AS one FROM {STAGE} WHERE {present} GROUP BY {', '.join(key)} HAVING COUNT(*) > 1"
            yield (
                f"SELECT COUNT(*) FROM ({repeats}) AS repeats",
                lambda keys: DataError(
                    f"{self.model} was not published: its new rows repeat {counted(keys, 'value')} of its "
                    f"uniqueKey, {', '.join(key)}."
                ),
            )

    def additions(self, columns: Sequence[str]) -> list[str]:
        """The statements that bring the stage's rows into the table. The aliases are those that Dataform documents."""
        table, options = self.model.sql, self.model.options
        names = [f"`{name}`" for name in columns]
        scope = [f"DATAFORM_DEST.{each}" for each in [options.get("updatePartitionFilter")] if each]
        scope += [f"({each})" for each in options.get("incrementalPredicates", []) if each.strip()]
        insert = f"INSERT INTO {table} ({', '.join(names)}) SELECT {', '.join(names)} FROM {STAGE} AS DATAFORM_SOURCE"
        if self._key:
            same = " AND ".join([*(f"DATAFORM_DEST.{name} = DATAFORM_SOURCE.{name}" for name in self._key), *scope])
            changes = ", ".join(f"{name} = DATAFORM_SOURCE.{name}" for name in names)
            # In this order, since the update may move a row out of the scope, where it would then seem to be missing.
            return [
                f"{insert} WHERE NOT EXISTS (SELECT 1 FROM {table} AS DATAFORM_DEST WHERE {same})",
                f"UPDATE {table} AS DATAFORM_DEST SET {changes} FROM {STAGE} AS DATAFORM_SOURCE WHERE {same}",
            ]
        if not self._overwrites:
            return [insert]
        touched = f"{options['partitionBy']} IN (SELECT DISTINCT {options['partitionBy']} FROM {STAGE})"
        return [f"DELETE FROM {table} AS DATAFORM_DEST WHERE {' AND '.join([touched, *scope])}", insert]

    def unpublished(self, query: str, columns: Sequence[str] = ()) -> list[str]:
        """A script that runs a query on the rows that the model would have had. `columns` are an incremental's."""
        table, rows = self.model.sql, self.query
        if self.is_incremental:
            names = ", ".join(f"`{name}`" for name in columns)
            same = " AND ".join(f"old_row.{name} = new_row.{name}" for name in self._key)
            kept = f" WHERE NOT EXISTS (SELECT 1 FROM ({rows}) AS new_row WHERE {same})" * bool(same)
            rows = f"SELECT {names} FROM ({rows}) AS new_rows UNION ALL SELECT {names} FROM {table} AS old_row{kept}"
        return [*filter(lasts_a_session, self.before), query.replace(table, f"({rows})")]

    def around_the_transaction(self) -> tuple[list[str], list[str], list[str], list[str]]:
        """For BigQuery: the pre-operations outside and inside it, and the post-operations inside and outside it."""
        before, after = self.before, self.after
        first = next((at for at, each in enumerate(before) if changes_rows_of(self.model.sql, each)), len(before))
        first = max([first, *(at + 1 for at, each in enumerate(before) if not fits_a_transaction(each))])
        last = next((at for at, each in enumerate(after) if not fits_a_transaction(each)), len(after))
        return before[:first], before[first:], after[:last], after[last:]
