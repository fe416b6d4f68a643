"""The rows that a Python function yields become a typed table."""

import datetime as dt
from contextlib import closing

from prefect import flow

from towpath.config.load_records import LoadRecords
from towpath.core import Summary
from towpath.flows.load_files import load_from
from towpath.flows.runtime.parameters import DEPLOYED, AsJson
from towpath.flows.runtime.run import FLOW, Run
from towpath.sources.records.source import RecordSource
from towpath.tasks.plan import plan


@flow(name="load-records", **FLOW)
def load_records(
    date: dt.date | None = None,
    full_refresh: bool = False,
    *,
    pipeline: AsJson[LoadRecords] = DEPLOYED,
    started_by: str = "",
) -> Summary:
    """Call the function, check the table, and publish its rows together with the function's state.

    Args:
        date: The run's date. By default the day that it was scheduled for.
        full_refresh: Start from an empty state, replacing the table's rows and its record.
        pipeline: What to load, and where. A run in which it is edited is a trial.
        started_by: The run that this one comes `after`. Leave it empty.
    """
    run = Run(pipeline, date, full_refresh, started_by)
    with run.working(), closing(RecordSource(pipeline, run.info, run.adapters)) as source:
        run.settle(source, lambda: load_from(source, plan(source)))
    return run.summary()
