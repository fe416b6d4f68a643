"""A `load-sheet` pipeline on one date."""

from collections.abc import Generator
from functools import cached_property

from towpath.config.load_sheet import LoadSheet
from towpath.config.templates import filled
from towpath.core.batch import Batch
from towpath.formats.layout import Reading
from towpath.formats.parser import Parser
from towpath.sources.inputs import Query, load_inputs
from towpath.sources.whole import Occasion, QueryPlanner
from towpath.tasks.assets import asset
from towpath.tasks.job import Adapters, Job
from towpath.values.names import fold
from towpath.writing.state_tables import LoadState
from towpath.writing.writer import RunInfo


class SheetJob(Job):
    def __init__(self, pipeline: LoadSheet, origin: RunInfo, adapters: Adapters, occasion: Occasion) -> None:
        super().__init__(pipeline, pipeline.timezone, origin, adapters)
        self.tab = filled(pipeline.source.tab, origin.date)
        self._pipeline = pipeline
        self._occasion = occasion

    @property
    def source_assets(self) -> list[str]:
        return [asset(self._pipeline.source.workbook, self.tab)]

    @cached_property
    def planner(self) -> QueryPlanner:
        source = self._pipeline.source
        query = Query(self.adapters.workbook(source.workbook).identity, [fold(self.tab), source.range])
        inputs = load_inputs(self._pipeline, self.filters, self.origin.date, query)
        return QueryPlanner(self.load, f"the tab {self.tab}", inputs, query, self._occasion)

    def try_refresh(self) -> None:
        self.planner.try_refresh()

    def reading(self, record: LoadState) -> Reading:
        pipeline = self._pipeline
        format, within = pipeline.format.model_copy(update={"type": "xlsx"}), pipeline.source.positions
        return Reading(
            format, pipeline.columns, pipeline.filters, pipeline.timezone, record.open_columns, within, record.holds_nul
        )

    def parts(self, reading: Reading) -> Generator[Batch, None, None]:
        name = self._pipeline.source.workbook
        yield from Parser(reading).parts_of(
            f"{name}, tab {self.tab}", self.adapters.workbook(name).reader(self.tab, reading)
        )
