"""Files in a folder or bucket become a typed table."""

import datetime as dt
from dataclasses import replace
from functools import partial

from prefect import flow

from towpath.config.load_files import LoadFiles
from towpath.core import Outcome, Plan, Summary
from towpath.flows.runtime.parameters import DEPLOYED, AsJson
from towpath.flows.runtime.run import FLOW, Run
from towpath.sources.base import Source
from towpath.sources.files.source import FileSource
from towpath.tasks.extract import extract_each
from towpath.tasks.filter import filter_each
from towpath.tasks.load import load
from towpath.tasks.parse import parse_each
from towpath.tasks.plan import plan
from towpath.tasks.publish import publish
from towpath.tasks.shards import staged_by_shards, sweep_shards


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
    with run.working():
        for day in days:
            source = FileSource(pipeline, replace(run.info, date=day), run.adapters, catching_up=day != run.date)
            run.settle(source, partial(_load_day, source, run.is_deployed))
    return run.summary()


def _load_day(source: FileSource, can_share: bool) -> Outcome:
    sweep_shards(source)
    planned = plan(source)
    if can_share and min(source.pipeline.shards, len(source.objects)) > 1:
        with staged_by_shards(source, planned) as staged:
            return load_from(*staged)
    return load_from(source, planned)


def load_from(source: Source, planned: Plan) -> Outcome:
    """Extract, parse, filter, load and publish. Every flow that loads rows takes these steps."""
    if planned.outcome:
        return source.end_early(planned, planned.outcome)
    extracted = extract_each(source, planned)
    with parse_each(source, extracted) as units, source.open_writer(planned) as writer:
        for unit, batches in units:
            load(writer, unit, filter_each(source.filters, batches))
        checkpoint = source.checkpoint(writer)
        outcome = publish(source, writer, checkpoint)
    source.acknowledge(checkpoint)
    return outcome
