"""towpath check --connect"""

from itertools import islice

from towpath.blocks import resolve
from towpath.config.copy_query import CopyQuery
from towpath.config.destinations import TabDestination
from towpath.config.files import AnyPipeline
from towpath.config.load_files import LoadFiles
from towpath.config.load_sheet import LoadSheet
from towpath.config.route_files import RouteFiles
from towpath.config.templates import placeholders
from towpath.planning.queries import Occasion
from towpath.publishing.delivery import Origin
from towpath.sources.reading import Snapshots
from towpath.stores.base import fixed_start
from towpath.tasks.files_job import FilesJob
from towpath.tasks.job import Adapters, Job
from towpath.tasks.query_job import QueryJob
from towpath.tasks.sheet_job import SheetJob


def connect(pipeline: AnyPipeline) -> None:
    """Reads from the source and from the destination's record. Nothing is written, and Slack gets no message."""
    origin, adapters = Origin(pipeline.name, "", pipeline.date_at(None)), Adapters()
    match pipeline:
        case LoadFiles():
            job = FilesJob(pipeline, origin, adapters)
            list(islice(job.store.list(fixed_start(job.planner.path)), 1))
            job.load.read_record(())
        case CopyQuery():
            with Snapshots(pipeline.timezone) as snapshots:
                for table in pipeline.source.each_table:
                    query = QueryJob(pipeline, table, origin, adapters, Occasion())
                    selection = query.selection(snapshots)
                    selection.snapshot.columns(selection.sql, selection.label)
                    query.load.read_record(())
        case RouteFiles():
            list(islice(adapters.store(pipeline.source.store).list(fixed_start(pipeline.source.path)), 1))
            if pipeline.source.queue:
                resolve.queue(pipeline.source.queue).refuse_dead_letters()
            for route in pipeline.routes:
                filling = dict.fromkeys(placeholders(route.destination.table), "any")
                Job(route, pipeline.timezone, origin, adapters, filling).load.read_record(())
        case LoadSheet():
            sheet = SheetJob(pipeline, origin, adapters, Occasion())
            list(islice(sheet.parts(sheet.reading(sheet.load.read_record(()))), 1))
    for steps in pipeline.every_steps:
        if isinstance(steps.destination, TabDestination):
            adapters.workbook(steps.destination.workbook).check()
    if pipeline.alert and pipeline.alert != "none":
        resolve.slack(pipeline.alert)
