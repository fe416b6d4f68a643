"""What a run says of itself: whether each table changed, and the summary on its page."""

import contextvars
import logging
import re
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from prefect.artifacts import create_table_artifact

from towpath.config.build_models import BuildModels
from towpath.config.destinations import TableOptions
from towpath.config.files import AnyPipeline
from towpath.config.route_files import RouteFiles
from towpath.core.identity import digest
from towpath.core.summary import COUNTS, Outcome, Summary, totals
from towpath.errors import TowpathError, listed
from towpath.tasks.common import tell
from towpath.tasks.job import Job
from towpath.util import stopping


def effect_of(pipeline: AnyPipeline, jobs: Sequence[Job], outcomes: Sequence[Outcome], look_seconds: float = 0) -> str:
    """What a run that did not succeed has done to its tables. With `look_seconds`, a commit's fate is in doubt."""
    changed = Summary(totals(outcomes)).changed
    if isinstance(pipeline, RouteFiles):
        loaded = f"Other files were loaded into {changed}. " if changed else ""
        return f"{loaded}Files that are not loaded wait for the next run."
    if isinstance(pipeline, BuildModels):
        built = f"This run did publish {changed}. " if changed else ""
        return f"{built}Unless said above, a table is as it was or fully built."
    has_several_dates = len({job.origin.date for job in jobs}) > 1

    def named(table: object, date: object) -> str:
        return f"{table} for {date}" if has_several_dates else str(table)

    names = list(dict.fromkeys(named(job, job.origin.date) for job in jobs))
    published = {named(each.table, each.date) for each in outcomes if each.state == "loaded"}
    if look_seconds:
        if not isinstance(pipeline.destination, TableOptions):
            return f"{listed(names)} is either as it was or wholly new."
        if (found := _published(jobs, pipeline.destination.database, look_seconds)) is None:
            return f"{listed(names)} is either as it was or fully loaded, but which could not be found out."
        published |= {named(job, job.origin.date) for job in found}
    done, left = ([name for name in names if (name in published) == is_done] for is_done in (True, False))
    sentences = [f"This run did publish to {listed(done)}, in full."] if done else []
    if left:
        sentences.append(f"{listed(left)} {'was' if len(left) == 1 else 'were'} not changed.")
    return " ".join(sentences)


def _published(jobs: Sequence[Job], database: str, seconds: float) -> list[Job] | None:
    """None if that cannot be found out soon, as when the lock that held up the run holds this up too."""
    found: list[list[Job]] = []

    def look() -> None:
        with suppress(TowpathError):
            published = [job for job in jobs if job.load.read_record(()).own]
            # A BigQuery job can outlast its run.
            if published or jobs[0].adapters.database(database).dialect != "bigquery":
                found.append(published)

    (thread := threading.Thread(target=contextvars.copy_context().run, args=[look], daemon=True)).start()
    thread.join(seconds)
    if thread.is_alive():
        stopping.cancel_all(including_cleanup=True)
    return next(iter(found), None)


def attach_summary(name: str, summary: Summary, faults: Sequence[tuple[str, str]], effect: str) -> None:
    """As a table, not Markdown, so that file and column names stay text. `faults` are tables and their causes."""
    rows: list[dict[str, Any]] = [
        {"table": each.table, "state": each.state}
        | {count: None if each.done or each.state == "passed" else getattr(each, count) for count in COUNTS}
        | {"notes": " ".join([each.done, *each.notes]).strip()}
        for each in summary.outcomes
    ]
    rows += [{"table": table, "state": "failed"} | dict.fromkeys(COUNTS) | {"notes": cause} for table, cause in faults]
    if faults:
        rows[-1]["notes"] += f" {effect}"
    # A key holds only lower-case letters, digits and dashes.
    key = name if re.fullmatch("[a-z0-9-]+", name) else f"{re.sub('[^a-z0-9]+', '-', name.lower())}-{digest(name)[:6]}"
    try:
        create_table_artifact(rows, key=key, description="Run summary")
    except Exception as error:  # the load stands whether or not Prefect hears of it
        tell(f"The summary could not be saved to Prefect ({type(error).__name__}).", logging.WARNING)
