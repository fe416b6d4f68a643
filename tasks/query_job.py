"""One query or table of a `copy-query` pipeline."""

import re
from functools import cached_property
from typing import TYPE_CHECKING

from towpath.config.copy_query import CopyQuery, bare
from towpath.config.filters import examines
from towpath.core.snapshot import Source
from towpath.filters.lineage import Derivation, derivation_of
from towpath.sources.inputs import LoadInputs, Query, load_inputs
from towpath.sources.query.cursor import CursorPlan
from towpath.sources.query.selection import Selection, Snapshots, label_of
from towpath.sources.query.statements import tables_in
from towpath.sources.whole import Occasion, QueryPlanner
from towpath.tasks.assets import asset
from towpath.tasks.job import Adapters, Job
from towpath.values.names import fold
from towpath.values.sql import Expression
from towpath.writing.query_merge import QueryMerge
from towpath.writing.table_writer import Load
from towpath.writing.writer import RunInfo

if TYPE_CHECKING:
    from towpath.sources.query.query_tree import QueryTree

_COPY_OR_HASH = re.compile(r'(\w+|"[^"]+")|(md5|sha1|sha256) ?\( ?(\w+|"[^"]+") ?\)', re.IGNORECASE)


class QueryJob(Job):
    reads_database = True

    def __init__(
        self, pipeline: CopyQuery, table: str | None, origin: RunInfo, adapters: Adapters, occasion: Occasion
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
        from towpath.sources.query.query_tree import QueryTree  # which imports sqlglot

        return QueryTree(self._options.query, self._query.source.kind, self._is_used)

    def reading_of(self, name: str) -> tuple[str, list[str]]:
        return name, self._tree.expressions_behind(name) if self._tree else []

    def _is_used(self, name: str) -> bool:
        return name in self._source_key or examines(self.steps.filters, name)

    @cached_property
    def _key(self) -> list[Derivation]:
        return [derivation_of(each, self.steps.filters) for each in self.steps.destination.key]

    @cached_property
    def _source_key(self) -> set[str]:
        """The source's columns that `destination.key` is made from."""
        return {name for each in self._key for name in each.inputs}

    def _hides_collisions(self) -> bool:
        """Whether filters may give one key to rows that the source tells apart, with nothing to say which wins.

        What a Python filter does to the key is known only once it has run.
        """
        added = [sql for each in self._key for kind, sql in each.steps if kind == "add"]
        return not self.target.options.order_by and (
            not self._source_key
            or any(Expression(sql).columns and not _COPY_OR_HASH.fullmatch(sql) for sql in added)
            or any(self.filters.rewritten.values())
        )

    @cached_property
    def merge(self) -> QueryMerge | None:
        if not self.steps.destination.key:
            return None
        stamps = self._inputs.stamps | (self._tree.stamps if self._tree else set())
        return QueryMerge(label_of(self._table), self.target.options, bool(self._options.cursor), stamps)

    @property
    def is_to_postgres(self) -> bool:
        return isinstance(self.load, Load) and self.load.database.dialect == "postgres"

    def selection(self, snapshots: Snapshots, saved_cursor: str = "") -> Selection:
        cursor = CursorPlan()
        if name := self._options.cursor:
            # An older row cannot tie with a recent one in an order that includes the cursor.
            order = [derivation_of(each, self.steps.filters) for each in self.target.options.order_by]
            cannot_tie = any(each.inputs == {fold(name)} and not each.steps for each in order)
            cursor = CursorPlan(
                "" if self.must_read_all else saved_cursor,
                self._inputs.shape,
                self._inputs.reads_clock or bool(self._tree and self._tree.reads_clock(name)),
                () if cannot_tie else self._source_key,
                self._hides_collisions,
                self._is_used,
            )
        return Selection(snapshots.of(self.source), self._options, self._table, self.origin.date, cursor)
