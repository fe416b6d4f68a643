"""towpath check --connect: each block is tried with the permissions that its pipeline needs. No row is changed."""

from contextlib import closing
from dataclasses import replace
from functools import cache
from itertools import islice

from towpath.blocks import resolve
from towpath.blocks.kinds import kind_of
from towpath.cli.refusals import check_destination
from towpath.config.build_models import BuildModels
from towpath.config.copy_query import CopyQuery
from towpath.config.destinations import FileOptions, TableOptions, TabOptions
from towpath.config.files import AnyPipeline
from towpath.config.load_files import LoadFiles
from towpath.config.load_sheet import LoadSheet
from towpath.config.route_files import RouteFiles
from towpath.config.templates import filled
from towpath.core.store import Store, fixed_start
from towpath.sources.query.selection import Snapshots
from towpath.sources.whole import Occasion
from towpath.tasks.job import Adapters, Job
from towpath.tasks.jobs import ANY, jobs_of
from towpath.tasks.query_job import QueryJob
from towpath.tasks.sheet_job import SheetJob
from towpath.util.scratch import scratch_folder
from towpath.writing.permission_check import check_permissions
from towpath.writing.table_writer import Load
from towpath.writing.writer import RunInfo


def connect(pipeline: AnyPipeline) -> None:
    origin, adapters = RunInfo(pipeline.name, "", pipeline.date_at(None)), Adapters()
    _try_source(pipeline, origin, adapters)
    for job in jobs_of(pipeline, origin, adapters):
        _ = job.filters  # which reads their secrets and imports their code
        _try_destination(job)
    if pipeline.alert_block:
        resolve.slack(pipeline.alert_block)


def _try_source(pipeline: AnyPipeline, origin: RunInfo, adapters: Adapters) -> None:
    match pipeline:
        case LoadFiles() | RouteFiles():
            _try_reading(adapters.store(pipeline.source.store), filled(pipeline.source.path, origin.date))
            if isinstance(pipeline, RouteFiles) and pipeline.source.queue:
                resolve.queue(pipeline.source.queue).check()
        case CopyQuery():
            kinds = cache(kind_of)
            with Snapshots(pipeline) as snapshots:
                for table in pipeline.source.each_table:
                    selection = QueryJob(pipeline, table, origin, adapters, Occasion()).selection(snapshots)
                    columns = selection.snapshot.columns(selection.sql, selection.label)
                    check_destination(pipeline, columns.names, kinds, origin.date)
        case LoadSheet():
            sheet = SheetJob(pipeline, origin, adapters, Occasion())
            with closing(sheet.parts(sheet.reading(sheet.load.read_record(())))) as parts:
                next(parts)
        case BuildModels():
            from towpath.tasks.models import Project

            project, database = Project(pipeline, origin.date), adapters.database(pipeline.database)
            builder = project.builder(database, origin)
            for step in {each.action.target["schema"]: each for each in project.steps}.values():
                target = builder.target(step.action)
                check_permissions(database, replace(target, name=f"{step.action.target['schema']}.towpath_check"))


def _try_reading(store: Store, path: str) -> None:
    if found := [each for each in islice(store.list(fixed_start(path)), 1_000) if each.size]:
        with scratch_folder() as folder:
            store.fetch(min(found, key=lambda each: each.size), folder / "file")


def _try_destination(job: Job) -> None:
    match job.steps.destination:
        case TabOptions(workbook=name):
            job.adapters.workbook(name).check()
        case FileOptions(store=name):
            store, key = job.adapters.store(name), job.target.name[: job.target.name.rfind("/") + 1] + ".towpath-check"
            with store.writing(key):
                pass
            store.delete(key)
        case TableOptions():
            assert isinstance(job.load, Load)
            check_permissions(job.load.database, job.target, may_create=ANY not in job.target.name.split("."))
