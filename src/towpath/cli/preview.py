"""towpath preview"""

import sys
from argparse import Namespace
from contextlib import closing
from dataclasses import replace
from itertools import islice

from towpath.cli.prefect_api import source_of_blocks
from towpath.cli.show import show_rows
from towpath.config.build_models import BuildModels
from towpath.config.copy_query import CopyQuery
from towpath.config.files import AnyPipeline, find_pipeline, read_pipeline
from towpath.config.load_files import LoadFiles
from towpath.config.load_sheet import LoadSheet
from towpath.config.reading import bad_rows_allowed
from towpath.config.route_files import RouteFiles
from towpath.config.routing import Router
from towpath.core.batch import Batch
from towpath.core.store import StoredObject, fetch, matching, selector
from towpath.errors import ConfigError, DataError, counted, listed
from towpath.formats.layout import Reading
from towpath.formats.parser import Parser
from towpath.sources.files.arrivals import Arrivals
from towpath.sources.files.source import source_objects
from towpath.sources.query.selection import Snapshots
from towpath.sources.whole import Occasion
from towpath.tasks.files_job import FilesJob
from towpath.tasks.job import Adapters, Job
from towpath.tasks.models import Project
from towpath.tasks.query_job import QueryJob
from towpath.tasks.route_job import RouteJob
from towpath.tasks.sheet_job import SheetJob
from towpath.util.scratch import scratch_folder
from towpath.writing.state_tables import LoadState
from towpath.writing.writer import RunInfo

_MOST_BAD_ROWS = 100_000
_MOST_FILES = 20


def main(options: Namespace) -> int:
    pipeline = read_pipeline(find_pipeline(options.pipeline))
    if options.key is not None:
        return _explain(pipeline, options.key)
    origin, adapters = RunInfo(pipeline.name, "", options.date or pipeline.date_at(None)), Adapters()
    with source_of_blocks():
        match pipeline:
            case LoadFiles():
                job = FilesJob(pipeline, origin, adapters)
                if (found := source_objects(pipeline, job.store, job.planner.path)) is None:
                    raise DataError(f"{pipeline.source.wait_for} is not there yet.")
                _show_files(job, _some(found, job.store.root + job.planner.path), options.rows)
            case RouteFiles():
                store, arrivals = adapters.store(pipeline.source.store), Arrivals(Router(pipeline.routes))
                arrivals.add(_some(matching(store, pipeline.source.path), store.root + pipeline.source.path))
                for way, objects in islice(arrivals.ways.items(), _MOST_FILES):
                    print(f"To {way.table}, by route {way.route + 1}:")
                    _show_files(RouteJob(pipeline, way, objects, origin, adapters), objects, options.rows)
                for fault in arrivals.faults.values():
                    raise fault
            case BuildModels():
                for step in Project(pipeline, origin.date).steps:
                    print(f"{step.action.kind} {step}", *(f"if it passes {each}" for each in step.gate), sep="\n  ")
            case LoadSheet():
                sheet = SheetJob(pipeline, origin, adapters, Occasion())
                for number, part in enumerate(sheet.parts(_lenient(sheet))):
                    _show(sheet, part, options.rows, pipeline.format.max_bad_rows, is_all=part.last and not number)
            case CopyQuery():
                for table in pipeline.source.each_table:
                    query = QueryJob(pipeline, table, origin, adapters, Occasion())
                    with (
                        Snapshots(pipeline) as snapshots,
                        closing(query.selection(snapshots).parts(pipeline.filters)) as parts,
                    ):
                        _show(query, next(parts), options.rows)
    return 0


def _show(job: Job, part: Batch, most: int, max_bad_rows: int | str = 0, is_all: bool = False) -> None:
    """A share of bad rows is judged only if the part `is_all` the rows that the share is of."""
    rows = job.filters.apply(part).rows
    print(
        f"{part.place()}: {counted(part.read, 'row')}{'' if part.last else ' from its start'}, {len(rows):,} to write"
    )
    show_rows(rows[: max(most, 0)])
    if part.ignored:
        print(f"Left out, as not declared: {listed(part.ignored, 30)}")
    for note in part.notes:
        print(note)
    for reject in part.rejects[: max(most, 1)]:
        print(reject, file=sys.stderr)
    if len(part.rejects) > bad_rows_allowed(max_bad_rows, part.read if is_all else None):
        raise DataError(f"A run would fail: {counted(len(part.rejects), 'bad row')}, more than `format.max_bad_rows`.")


def _some(found: list[StoredObject], place: str) -> list[StoredObject]:
    if not found:
        raise DataError(f"No file matches {place}.")
    return found


def _lenient(job: FilesJob | RouteJob | SheetJob) -> Reading:
    """The destination is asked only when the pipeline does not give the columns."""
    reading = job.reading(LoadState())
    reading = reading if reading.columns else job.reading(job.load.read_record(()))
    return replace(reading, format=reading.format.model_copy(update={"max_bad_rows": _MOST_BAD_ROWS}))


def _show_files(job: FilesJob | RouteJob, found: list[StoredObject], most: int) -> None:
    """The start of the first file that has rows."""
    reading = _lenient(job)
    for each in found[:_MOST_FILES]:
        with scratch_folder() as folder:
            with closing(Parser(reading, sample=True).parts([fetch(job.store, each, folder)])) as parts:
                part = next(parts)
            if part.read or each is found[:_MOST_FILES][-1]:
                is_all = part.last and (len(found) == 1 or isinstance(job, RouteJob))
                _show(job, part, most, job.reading(LoadState()).format.max_bad_rows, is_all)
                return


def _explain(pipeline: AnyPipeline, key: str) -> int:
    if not isinstance(pipeline, RouteFiles):
        raise ConfigError("--key is for `flow: route-files`.")
    if not selector(pipeline.source.path)(key):
        print(f"{key} is passed over: it is outside `source.path`, hidden, unfinished or a folder.")
        return 0
    way = Router(pipeline.routes).way(key)
    for number, route in enumerate(pipeline.routes[: way.route + 1], 1):
        print(f"Route {number}, {route.match}: {'matches' if number > way.route else 'does not match'}")
    columns = listed(each.name for each in route.columns) or "those of the table, which must exist"
    print(f"{key} reaches {way.table}, by {route.destination.mode}. Columns: {columns}")
    return 0
