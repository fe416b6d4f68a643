"""Files in a folder or bucket become a typed table."""

import datetime as dt
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from prefect import flow

from towpath.config.load_files import LoadFiles
from towpath.flows.run import FLOW, Run
from towpath.flows.staging import stage_files
from towpath.parsing.parser import Parser
from towpath.summary import Outcome, Summary
from towpath.tasks.files_job import FilesJob
from towpath.tasks.plan import plan
from towpath.tasks.publish import publish


@flow(name="load-files", **FLOW)
def load_files(pipeline: LoadFiles, date: dt.date | None = None, full_refresh: bool = False) -> Summary:
    """Load the files that are new, check the table, and publish it.

    Args:
        pipeline: What to load, and where.
        date: The run's date. By default the day that it was scheduled for.
        full_refresh: Load every file again, replacing the table's rows and its record.
    """
    run = Run(pipeline, date, full_refresh)
    days = pipeline.days(run.date, run.is_scheduled)
    jobs = [FilesJob(pipeline, replace(run.origin, date=day), run.adapters) for day in days]
    return run.settle(partial(_load_day, job, catching_up=job is not jobs[-1]) for job in jobs)


def _load_day(job: FilesJob, catching_up: bool) -> Outcome:
    with TemporaryDirectory(prefix="towpath-") as folder:
        planned = plan(job, Path(folder), catching_up)
        if planned.outcome:
            return planned.outcome
        with job.load.begin(planned.record, planned.notes) as publication:
            stage_files(job, planned, Parser(job.reading(planned.record)), publication, Path(folder))
            return publish(publication, job.planner.fingerprint(publication.sources))
