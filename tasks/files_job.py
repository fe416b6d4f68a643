"""A `load-files` pipeline on one date."""

from dataclasses import replace
from functools import cached_property

from towpath.config.load_files import LoadFiles
from towpath.filters.python import find_function, text_of
from towpath.formats.layout import Reading
from towpath.sources.files.source import Planner
from towpath.sources.inputs import load_inputs
from towpath.tasks.job import Adapters
from towpath.tasks.store_job import StoreJob
from towpath.writing.state_tables import LoadState
from towpath.writing.writer import RunInfo


class FilesJob(StoreJob):
    pipeline: LoadFiles

    def __init__(self, pipeline: LoadFiles, origin: RunInfo, adapters: Adapters) -> None:
        super().__init__(pipeline, pipeline.timezone, origin, adapters)
        self.pipeline = pipeline

    @cached_property
    def planner(self) -> Planner:
        inputs = load_inputs(self.pipeline, self.filters, self.origin.date)
        texts = {code: text_of(find_function(name)) for name, code in self.filters.code.items()}
        format_1_inputs = replace(inputs, hidden=[texts.get(each, each) for each in inputs.hidden])
        return Planner(self.pipeline, self.store, self.load, inputs, format_1_inputs, self.reading)

    def try_refresh(self) -> None:
        self.planner.try_refresh()

    def reading(self, record: LoadState) -> Reading:
        pipeline = self.pipeline
        return Reading(
            pipeline.format,
            pipeline.columns,
            pipeline.filters,
            pipeline.timezone,
            record.open_columns,
            holds_nul=record.holds_nul,
        )
