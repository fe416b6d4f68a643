"""Some of the uploads that one route sends to one table."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from towpath.config.route_files import RouteFiles
from towpath.config.routing import RouteMatch
from towpath.core.store import StoredObject
from towpath.errors import DataError, TowpathError
from towpath.formats.layout import Reading
from towpath.sources.files.uploads import UploadPlanner
from towpath.tasks.job import Adapters
from towpath.tasks.store_job import StoreJob
from towpath.writing.state_tables import LoadState
from towpath.writing.table_writer import Load
from towpath.writing.writer import RunInfo


class RouteJob(StoreJob):
    pipeline: RouteFiles

    def __init__(
        self,
        pipeline: RouteFiles,
        way: RouteMatch,
        objects: Sequence[StoredObject],
        origin: RunInfo,
        adapters: Adapters,
    ) -> None:
        self.route = pipeline.routes[way.route]
        self.pipeline = pipeline
        self.way = way
        self.objects = objects
        # A run loads a table many times, and must never take one of its commits for another.
        batch = hashlib.sha256(repr([origin.batch, [(each.key, each.version) for each in objects]]).encode())
        super().__init__(
            self.route, pipeline.timezone, replace(origin, batch=batch.hexdigest()), adapters, dict(way.groups)
        )

    def of(self, objects: Sequence[StoredObject]) -> "RouteJob":
        return RouteJob(self.pipeline, self.way, objects, self.origin, self.adapters)

    @cached_property
    def planner(self) -> UploadPlanner:
        assert isinstance(self.load, Load)
        return UploadPlanner(self.store, self.load, self.objects, self.pipeline.source)

    @property
    def feeder(self) -> str:
        return f"{self.origin.pipeline} {self.route.match}"

    @property
    def source_name(self) -> list[str]:
        rivals = [each for each in self.pipeline.routes if each.destination.template == self.route.destination.template]
        return [*self.source_assets, *([self.route.match] if len(rivals) > 1 else [])]

    def try_refresh(self) -> None:
        if self.pipeline.source.queue:
            raise DataError("A queue cannot give back what was loaded.")
        self.planner.try_refresh()

    def table_is_sound(self) -> bool:
        with suppress(TowpathError):
            return isinstance(self.load, Load) and self.load.passes_checks()
        return False

    def reading(self, record: LoadState) -> Reading:
        route, pipeline = self.route, self.pipeline
        format = route.format or pipeline.format
        return Reading(
            format, route.columns, route.filters, pipeline.timezone, record.open_columns, holds_nul=record.holds_nul
        )
