"""Files in a folder or bucket become a typed table."""

import datetime as dt
from dataclasses import replace
from functools import partial

from prefect import flow

from towpath.config.load_files import LoadFiles
from towpath.core.summary import Outcome, Summary
from towpath.flows.runtime.parameters import DEPLOYED, AsJson
from towpath.flows.runtime.run import FLOW, Run
from towpath.flows.staging import stage_files
from towpath.formats.parser import Parser
from towpath.sources.files.bundles import Plan
from towpath.tasks.files_job import FilesJob
from towpath.tasks.plan import plan
from towpath.tasks.publish import published
from towpath.tasks.shards import staged_by_shards, sweep_shards
from towpath.util.scratch import scratch_folder
from towpath.writing.table_writer import Publication


@flow(name="load-files", **FLOW)
def load_files(
    date: dt.date | None = None,
    full_refresh: bool = False,
    *,
    pipeline: AsJson[LoadFiles] = DEPLOYED,
    started_by: str = "",
) -> Summary:
    """Load the files that are new, check the table, and publish it.

    Args:
        date: The run's date. By default the day that it was scheduled for.
        full_refresh: Load every file again, replacing the table's rows and its record.
        pipeline: What to load, and where. A run in which it is edited is a trial.
        started_by: The run that this one comes `after`. Leave it empty.
    """
    run = Run(pipeline, date, full_refresh, started_by)
    days = pipeline.days(run.date, run.is_scheduled)
    jobs = [FilesJob(pipeline, replace(run.origin, date=day), run.adapters) for day in days]
    with run.working():
        for job in jobs:
            run.settle(job, partial(_load_day, job, job is not jobs[-1], run.is_deployed))
    return run.summary()


def _load_day(job: FilesJob, catching_up: bool, can_share: bool) -> Outcome:
    sweep_shards(job)
    with scratch_folder() as folder:
        planned = plan(job, folder, catching_up)
        if planned.outcome:
            return job.end_early(planned.record, planned.outcome)
        if can_share and min(job.pipeline.shards, len(planned.objects)) > 1:
            return _load_in_shards(job, planned)
        with job.begin(planned.record, planned.notes) as publication:
            stage_files(job, planned, Parser(job.reading(planned.record)), publication, folder)
            return published(job, publication, job.planner.inputs.fingerprint(publication.sources))


def _load_in_shards(job: FilesJob, planned: Plan) -> Outcome:
    with staged_by_shards(job, planned) as sharing, job.begin(planned.record, planned.notes) as publication:
        assert isinstance(publication, Publication)
        sharing.gather(publication, job.pipeline.format.max_bad_rows)
        return published(job, publication, job.planner.inputs.fingerprint(publication.sources))
