"""A spreadsheet's tab becomes a typed table."""

import datetime as dt

from prefect import flow

from towpath.config.load_sheet import LoadSheet
from towpath.core import Summary
from towpath.flows.load_files import load_from
from towpath.flows.runtime.parameters import DEPLOYED, AsJson
from towpath.flows.runtime.run import FLOW, Run
from towpath.sources.sheet import SheetSource
from towpath.tasks.plan import plan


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
    source = SheetSource(pipeline, run.info, run.adapters)
    with run.working():
        run.settle(source, lambda: load_from(source, plan(source)))
    return run.summary()
