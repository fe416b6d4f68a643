"""One query or table of a `copy-query` pipeline."""

import re
from functools import cached_property

from towpath.config.copy_query import CopyQuery, bare
from towpath.planning.queries import Occasion, QueryPlanner
from towpath.publishing.delivery import Origin
from towpath.publishing.publication import Load
from towpath.sources.base import Source
from towpath.sources.reading import Selection, Snapshots, label_of
from towpath.sources.statements import tables_in
from towpath.tasks.assets import asset
from towpath.tasks.job import Adapters, Job


class QueryJob(Job):
    def __init__(
        self, pipeline: CopyQuery, table: str | None, origin: Origin, adapters: Adapters, occasion: Occasion
    ) -> None:
        super().__init__(pipeline, pipeline.timezone, origin, adapters, {"table": bare(table or "")})
        self._options = pipeline.source
        self._table = table
        self._occasion = occasion

    @property
    def source(self) -> Source:
        return self.adapters.source(self._options.database)

    @property
    def source_assets(self) -> list[str]:
        return [
            asset(self._options.database, name)
            for name in ([self._table] if self._table else tables_in(self._options.query or ""))
        ]

    @cached_property
    def planner(self) -> QueryPlanner:
        options = self._options
        identity = [*self.source.identity, self._table or " ".join((options.query or "").split()).rstrip("; ")]
        scope = [options.cursor, [step.model_dump(exclude_none=True) for step in self.steps.filters]]
        scope += [str(self.origin.date)] * bool(re.search(r"(?<!:):date\b", options.query or ""))
        return QueryPlanner(self.load, label_of(self._table), identity, self._occasion, scope)

    @property
    def is_to_postgres(self) -> bool:
        return isinstance(self.load, Load) and self.load.database.dialect == "postgres"

    def selection(self, snapshots: Snapshots, cursor: str = "") -> Selection:
        return Selection(snapshots.of(self.source), self._options, self._table, self.origin.date, cursor)
