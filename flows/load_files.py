"""Files in a folder or bucket become a typed table."""

import datetime as dt
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from prefect import flow

from towpath.config.pipelines import LoadFiles
from towpath.flows.run import FLOW, Run
from towpath.parsing.parser import Parser
from towpath.planning import as_loaded
from towpath.publishing.publication import Publication
from towpath.summary import Outcome, Summary
from towpath.tasks.extract import extracted
from towpath.tasks.filter import filtered
from towpath.tasks.job import FilesJob
from towpath.tasks.load import load
from towpath.tasks.parse import parsed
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
    run = Run(pipeline, date)
    days = pipeline.days(run.date, run.is_scheduled)
    return run.settle(partial(_load_day, pipeline, day, run, full_refresh) for day in days)


def _load_day(pipeline: LoadFiles, day: dt.date, run: Run, full_refresh: bool) -> Outcome:
    job = FilesJob(pipeline, day, run.id, full_refresh)
    with TemporaryDirectory(prefix="towpath-") as folder:
        planned = plan(job, Path(folder), catching_up=day != run.date)
        if planned.outcome:
            return planned.outcome
        parser = Parser(job.reading(planned.record))
        with (
            Publication(job.load, planned.record, planned.notes) as publication,
            closing(extracted(job.store, planned, Path(folder))) as bundles,
        ):
            for bundle in bundles:
                with closing(parsed(parser, bundle)) as parts:
                    for part in parts:
                        load(publication, filtered(job.filters, part))
                publication.sources += [as_loaded(job.store, file) for file in bundle.files]
            return publish(publication, job.planner.fingerprint(publication.sources))
