"""A table that the contract's cases load through the real writers."""

import datetime as dt
import uuid
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from towpath.config.pipelines import Steps
from towpath.core import (
    Adapters,
    Batch,
    Checkpoint,
    Database,
    Loaded,
    LoadState,
    Outcome,
    Place,
    Plan,
    RunInfo,
    SqlSource,
    Target,
)
from towpath.filters.steps import Filters
from towpath.util.retries import with_retries
from towpath.writing.destination import Writer
from towpath.writing.feeds import Feeds
from towpath.writing.table_destination import TableDestination


class _ScratchDestination(TableDestination):
    @property
    def target(self) -> Target:
        """Its load state is in its own schema, so that the real one is neither created nor changed."""
        return replace(super().target, state_schema=self.name.partition(".")[0])


class ScratchTable:
    def __init__(self, name: str, database: Database, source: SqlSource | None) -> None:
        self.name, self.source = name, source
        self._adapters = Adapters(lambda kind, block: database)

    def destination(self, mode: str = "append", checks: Mapping[str, Any] = {}, **options: Any) -> TableDestination:
        """Return the table as a new run would see it."""
        given = {"database": "selftest", "table": self.name, "mode": mode, **options}
        steps = Steps.model_validate({"destination": given, "checks": checks})
        return _ScratchDestination(
            steps, self.name, "UTC", RunInfo("selftest", uuid.uuid4().hex, dt.date.min), self._adapters
        )

    def open(self, destination: TableDestination, state: LoadState | None = None) -> AbstractContextManager[Writer]:
        state = state or destination.state()
        feeds = Feeds("selftest", "", lambda name: (name, []), destination, state, Filters([], dt.date.min, "UTC", {}))
        return destination.open(Plan(state), feeds)

    def load(self, *batches: Batch, stamp: str = "", **options: Any) -> Outcome:
        def attempt() -> Outcome:
            if (state := destination.state()).own:
                return state.own
            with self.open(destination, state) as writer:
                for each in batches:
                    writer.write(each)
                return writer.commit(Checkpoint([Loaded("selftest:", "the self-test", stamp=stamp)]))

        destination = self.destination(**options)
        return with_retries(attempt)

    def rows(self, columns: str = "id, v") -> list[tuple[Any, ...]] | None:
        """Return None if the table does not exist."""
        with self.destination().session() as session:
            if not session.describe():
                return None
            return sorted(map(tuple, session.query(f"SELECT {columns} FROM {session.table}")), key=lambda row: row[0])


def batch_of(rows: Mapping[Any, Any] | pa.Table, first: int = 0, **marks: Any) -> Batch:
    """Make a batch of a table, or of the columns `id` and `v` from a dict. `first` is the origin of its first row."""
    if isinstance(rows, Mapping):
        rows = pa.table({"id": list(rows), "v": pa.array(rows.values(), pa.string())})
    return Batch(rows, np.arange(first, first + len(rows)), lambda _: Place("The self-test"), last=True, **marks)
