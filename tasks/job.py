"""A pipeline with its blocks resolved, for one date."""

import datetime as dt

from towpath.blocks import resolve
from towpath.config.filters import Filter, leading_projection
from towpath.config.pipelines import LoadFiles
from towpath.databases.base import Target
from towpath.filters.steps import Filters
from towpath.parsing.layout import Reading
from towpath.planning import Planner
from towpath.publishing.publication import Load
from towpath.publishing.record import Record


def filters_of(steps: list[Filter], date: dt.date, timezone: str) -> Filters:
    return Filters(steps, date, timezone, {step.hash.key: resolve.secret(step.hash.key) for step in steps if step.hash})


def load_of(pipeline: LoadFiles, date: dt.date, run_id: str, full_refresh: bool = False) -> Load:
    options = pipeline.destination
    target = Target(options.table_on(date), options, pipeline.timezone)
    return Load(resolve.database(options.database), target, pipeline.checks, pipeline.name, run_id, date, full_refresh)


class FilesJob:
    def __init__(self, pipeline: LoadFiles, date: dt.date, run_id: str, full_refresh: bool = False) -> None:
        self.pipeline = pipeline
        self.store = resolve.store(pipeline.source.store)
        self.filters = filters_of(pipeline.filters[leading_projection(pipeline.filters) :], date, pipeline.timezone)
        self.load = load_of(pipeline, date, run_id, full_refresh)
        self.planner = Planner(pipeline, self.store, self.load, self.filters.hidden_inputs())

    def reading(self, record: Record) -> Reading:
        pipeline = self.pipeline
        columns = [each for each in record.table.columns if not each.generated] if record.table else []
        return Reading(pipeline.format, pipeline.columns, pipeline.filters, pipeline.timezone, columns)
