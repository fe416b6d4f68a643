"""The rows of a query, or of whole tables, are copied to a table, a file or a tab."""

import datetime as dt
from functools import partial

from prefect import flow

from towpath.config.copy_query import CopyQuery
from towpath.core.summary import Outcome, Summary
from towpath.errors import StalePlanError
from towpath.flows.runtime.parameters import DEPLOYED, AsJson
from towpath.flows.runtime.run import FLOW, Run
from towpath.sources.query.selection import Snapshots
from towpath.sources.whole import QueryPlan
from towpath.tasks.load import load_all
from towpath.tasks.plan import plan_queries, plan_query
from towpath.tasks.publish import published
from towpath.tasks.query import piped, queried
from towpath.tasks.query_job import QueryJob


@flow(name="copy-query", **FLOW)
def copy_query(
    date: dt.date | None = None,
    full_refresh: bool = False,
    *,
    pipeline: AsJson[CopyQuery] = DEPLOYED,
    started_by: str = "",
) -> Summary:
    """Read from one snapshot of a database, check the rows, and publish them.

    Args:
        date: The run's date. By default the day that it was scheduled for.
        full_refresh: Read every row again, whatever the cursor, replacing the table's rows and its record.
        pipeline: What to copy, and where. A run in which it is edited is a trial.
        started_by: The run that this one comes `after`. Leave it empty.
    """
    run = Run(pipeline, date, full_refresh, started_by)
    jobs = [QueryJob(pipeline, table, run.origin, run.adapters, run.occasion) for table in pipeline.source.each_table]
    with run.working(), Snapshots(pipeline) as snapshots:
        plans = plan_queries(jobs) if len(jobs) > 1 else {}
        for job in jobs:
            run.settle(job, partial(_copy, job, plans, snapshots))
    return run.summary()


def _copy(job: QueryJob, plans: dict[QueryJob, QueryPlan], snapshots: Snapshots) -> Outcome:
    if not (planned := plans.pop(job, None)):
        planned = plan_query(job)
        snapshots.close()  # one from before the plan could undo what a rival has loaded since
    if planned.outcome:
        return job.end_early(planned.record, planned.outcome)
    with snapshots.closed_on_failure():
        selection = job.selection(snapshots, planned.cursor)
    cursor = selection.cursor
    with snapshots.closed_on_failure(), job.begin(planned.record, cursor.notes if cursor else ()) as publication:
        publication.query_merge = job.merge
        if not piped(job, selection, publication):
            load_all(publication, job.filters, queried(job, selection))
        publication.sources = job.planner.to_record(cursor.position if cursor else "")
        if publication.alters_table and cursor and not cursor.reads_all:
            job.must_read_all = True
            raise StalePlanError(f"{job} gains a column, which the rows behind the cursor need too.")
        if publication.alters_table:
            snapshots.close()  # which may be such a reader
        return published(job, publication)
