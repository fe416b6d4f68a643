from functools import partial
from typing import Any

from prefect import task

from towpath.sources.query.selection import Selection
from towpath.tasks.common import STEP, tell
from towpath.tasks.handover import Handover, Parts
from towpath.tasks.query_job import QueryJob
from towpath.writing.table_writer import Publication
from towpath.writing.writer import Publishing


# Never retried: its first parts may be loaded already. A run that must try again starts from its plan.
@task(**STEP, name="extract", task_run_name="extract {selection.label}")
def query(job: QueryJob, selection: Selection, handover: Handover) -> None:
    """Stream the query's rows."""
    handover.send(selection.parts(job.steps.filters, to_postgres=job.is_to_postgres))


def queried(job: QueryJob, selection: Selection) -> Parts:
    return Parts(selection.label, lambda handover: query.submit(job, selection, handover))


@task(**STEP, task_run_name="pipe {rows.label}")
def pipe(publication: Publication, rows: Any) -> None:
    """Feed one PostgreSQL's COPY to another's."""

    def progress(size: int) -> None:
        tell(f"{publication.load.target.name}: {size / 1e6:,.0f} MB so far")

    publication.pour(partial(rows.fill, progress=progress), rows.label)


def piped(job: QueryJob, selection: Selection, publication: Publishing) -> bool:
    """Pipes the rows, if nothing needs to look at them on the way."""
    if job.filters.steps or not job.is_to_postgres or selection.snapshot.dialect != "postgres":
        return False
    from towpath.connectors.postgres.pipe import Pipe

    assert isinstance(publication, Publication)
    rows = Pipe(selection, job.steps.filters)
    if fits := publication.holds_as_they_are(rows.columns, rows.label):
        pipe(publication, rows)
    return fits
