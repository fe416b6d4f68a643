"""A spreadsheet's tab becomes a typed table."""

import datetime as dt
from functools import partial

from prefect import flow

from towpath.config.load_sheet import LoadSheet
from towpath.core.summary import Outcome, Summary
from towpath.flows.runtime.parameters import DEPLOYED, AsJson
from towpath.flows.runtime.run import FLOW, Run
from towpath.tasks.load import load_all
from towpath.tasks.parse import parsed_tab
from towpath.tasks.plan import plan_query
from towpath.tasks.publish import published
from towpath.tasks.sheet_job import SheetJob


@flow(name="load-sheet", **FLOW)
def load_sheet(
    date: dt.date | None = None,
    full_refresh: bool = False,
    *,
    pipeline: AsJson[LoadSheet] = DEPLOYED,
    started_by: str = "",
) -> Summary:
    """Read the tab, check the table, and publish it.

    Args:
        date: The run's date. By default the day that it was scheduled for.
        full_refresh: Replace the table's rows and its record, whatever the mode.
        pipeline: What to load, and where. A run in which it is edited is a trial.
        started_by: The run that this one comes `after`. Leave it empty.
    """
    run = Run(pipeline, date, full_refresh, started_by)
    job = SheetJob(pipeline, run.origin, run.adapters, run.occasion)
    with run.working():
        run.settle(job, partial(_load, job))
    return run.summary()


def _load(job: SheetJob) -> Outcome:
    planned = plan_query(job)
    if planned.outcome:
        return job.end_early(planned.record, planned.outcome)
    with job.begin(planned.record) as publication:
        load_all(publication, job.filters, parsed_tab(job, planned))
        publication.sources = job.planner.to_record()
        return published(job, publication)
