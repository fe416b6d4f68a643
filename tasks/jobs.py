"""The jobs of any pipeline, for those who need its destinations but not its rows."""

from dataclasses import replace

from towpath.config.files import AnyPipeline
from towpath.config.pipelines import Steps
from towpath.config.templates import placeholders
from towpath.tasks.job import Adapters, Job
from towpath.writing.table_writer import Load
from towpath.writing.writer import RunInfo

ANY = "any"  # stands for the part of a table's name that a key would choose


def jobs_of(pipeline: AnyPipeline, origin: RunInfo, adapters: Adapters, *, scheduled: bool = False) -> list[Job]:
    def fillings(steps: Steps) -> list[dict[str, str]]:
        return steps.fillings if steps is pipeline else [dict.fromkeys(placeholders(steps.destination.template), ANY)]

    return [
        Job(steps, pipeline.timezone, replace(origin, date=day), adapters, filling)
        for day in pipeline.days(origin.date, scheduled)
        for steps in pipeline.every_steps
        for filling in fillings(steps)
    ]


def loads_of(pipeline: AnyPipeline, origin: RunInfo, adapters: Adapters) -> list[Load]:
    """One for each place that keeps a record of the pipeline."""
    loads = [job.load for job in jobs_of(pipeline, origin, adapters) if isinstance(job.load, Load)]
    return list({(id(each.database), each.target.name.split(".")[0]): each for each in loads}.values())
