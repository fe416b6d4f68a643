"""One query or table of a `copy-query` pipeline."""

from functools import cached_property
from typing import TYPE_CHECKING

from towpath.config.copy_query import CopyQuery, bare
from towpath.filters.lineage import derivation_of
from towpath.planning.inputs import LoadInputs, Query, load_inputs
from towpath.planning.queries import Occasion, QueryPlanner
from towpath.publishing.delivery import Origin
from towpath.publishing.publication import Load
from towpath.publishing.query_merge import QueryMerge
from towpath.sources.base import Source
from towpath.sources.cursor import CursorPlan
from towpath.sources.reading import Selection, Snapshots, label_of
from towpath.sources.statements import tables_in
from towpath.tasks.assets import asset
from towpath.tasks.job import Adapters, Job

if TYPE_CHECKING:
    from towpath.sources.query_tree import QueryTree


class QueryJob(Job):
    reads_database = True

    def __init__(
        self, pipeline: CopyQuery, table: str | None, origin: Origin, adapters: Adapters, occasion: Occasion
    ) -> None:
        super().__init__(pipeline, pipeline.timezone, origin, adapters, {"table": bare(table or "")})
        self._pipeline = pipeline
        self._options = pipeline.source
        self._table = table
        self._occasion = occasion
        self.must_read_all = False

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
    def _query(self) -> Query:
        sql = self._options.query or ""
        return Query(
            self.source.identity, [self._table or " ".join(sql.split()).rstrip("; ")], sql, self._options.cursor
        )

    @cached_property
    def _inputs(self) -> LoadInputs:
        return load_inputs(self._pipeline, self.filters, self.origin.date, self._query)

    @cached_property
    def planner(self) -> QueryPlanner:
        return QueryPlanner(self.load, label_of(self._table), self._inputs, self._query, self._occasion)

    def try_refresh(self) -> None:
        self.planner.try_refresh()

    @cached_property
    def _tree(self) -> "QueryTree | None":
        if not self._options.query:
            return None
        from towpath.sources.query_tree import QueryTree  # which imports sqlglot

        return QueryTree(self._options.query, self._query.source.kind)

    @cached_property
    def _source_key(self) -> set[str]:
        """The source's columns that `destination.key` is made from."""
        return {name for each in self.steps.destination.key for name in derivation_of(each, self.steps.filters).inputs}

    @cached_property
    def merge(self) -> QueryMerge | None:
        if not self.steps.destination.key:
            return None
        tree = self._tree
        is_ordered = bool(tree and tree.is_ordered_within(self._source_key))
        stamps = self._inputs.stamps | (tree.stamps if tree else set())
        return QueryMerge(label_of(self._table), self.target.options, is_ordered, bool(self._options.cursor), stamps)

    @property
    def is_to_postgres(self) -> bool:
        return isinstance(self.load, Load) and self.load.database.dialect == "postgres"

    def selection(self, snapshots: Snapshots, saved_cursor: str = "") -> Selection:
        cursor = CursorPlan()
        if self._options.cursor:
            reads_clock = self._inputs.reads_clock or bool(self._tree and self._tree.reads_clock(self._options.cursor))
            has_a_winner = self.target.options.order_by or (self.merge and self.merge.is_ordered)
            cursor = CursorPlan(
                "" if self.must_read_all else saved_cursor,
                self._inputs.shape,
                reads_clock,
                () if has_a_winner else self._source_key,
            )
        return Selection(snapshots.of(self.source), self._options, self._table, self.origin.date, cursor)
