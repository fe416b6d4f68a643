"""Each uploaded file goes to the table that its key names."""

import datetime as dt
import time
from dataclasses import replace
from functools import partial

from prefect import flow

from towpath.config.base import span
from towpath.config.route_files import RouteFiles, Router
from towpath.core import Summary
from towpath.core.store import matching
from towpath.errors import DataError
from towpath.flows.runtime.isolate_bad_files import load_what_is_good
from towpath.flows.runtime.parameters import DEPLOYED, AsJson
from towpath.flows.runtime.run import FLOW, Run
from towpath.sources.files.arrivals import Arrivals
from towpath.sources.files.uploads import UploadSource
from towpath.tasks.publish import acknowledge
from towpath.util.retries import with_retries

DRAIN_SECONDS = 600  # after which no new round is begun, so that a busy queue cannot keep a run from reporting


@flow(name="route-files", **FLOW)
def route_files(
    date: dt.date | None = None,
    full_refresh: bool = False,
    *,
    pipeline: AsJson[RouteFiles] = DEPLOYED,
    started_by: str = "",
) -> Summary:
    """Load each new file into its table. A message is deleted only once its files are published.

    Args:
        date: The run's date, for filters and checks. By default the day that it was scheduled for.
        full_refresh: Without a queue: load every file again, replacing each table's rows and its record.
        pipeline: Where files arrive, and where each goes. A run in which it is edited is a trial.
        started_by: The run that this one comes `after`. Leave it empty.
    """
    run = Run(pipeline, date, full_refresh, started_by)
    with run.working():
        if pipeline.source.queue:
            _drain(pipeline, pipeline.source.queue, run)
        else:
            arrivals = Arrivals(Router(pipeline.routes))
            arrivals.add(
                with_retries(partial(matching, run.adapters.store(pipeline.source.store), pipeline.source.path))
            )
            _load(pipeline, arrivals, run)
    return run.summary()


def _drain(pipeline: RouteFiles, name: str, run: Run) -> None:
    if run.info.full_refresh:
        raise DataError(f"The queue `{name}` cannot give back what was loaded. For a full refresh, run without it.")
    source, router = pipeline.source, Router(pipeline.routes)
    store, queue = run.adapters.store(source.store), with_retries(partial(run.adapters.queue, name))
    end = time.monotonic() + (span(source.listen).total_seconds() if source.listen else DRAIN_SECONDS)
    with queue.holding():
        while (left := end - time.monotonic()) > 0:
            if messages := with_retries(partial(queue.receive, min(20, int(left) + 1) if source.listen else 1)):
                arrivals = Arrivals(router)
                arrivals.add_messages(queue, messages, store, source.path)
                _load(pipeline, arrivals, run, messages[0].id)
                acknowledge(queue, arrivals)
            if not (messages or source.listen) or run.has_met_an_outage:
                break
    with_retries(queue.refuse_dead_letters)


def _load(pipeline: RouteFiles, arrivals: Arrivals, run: Run, round: str = "") -> None:
    tables = dict.fromkeys(arrivals.faults.values(), "")  # of each fault
    for match, uploads in arrivals.routed.items():
        source = UploadSource(pipeline, replace(run.info, round=round), run.adapters, match, uploads)
        arrivals.faults |= (faults := load_what_is_good(source, run))
        tables |= dict.fromkeys(faults.values(), match.table)
    for error, table in tables.items():
        run.fail(error, table)
