from contextlib import closing

from prefect import task

from towpath.filters.steps import Filters
from towpath.tasks.common import STEP, tell
from towpath.tasks.filter import filtered
from towpath.tasks.handover import Parts
from towpath.writing.writer import Publishing

_PROGRESS_ROWS = 1_000_000


# Never retried: a broken connection takes the whole transaction with it. BigQuery's jobs retry by their ids.
@task(**STEP, task_run_name="load {parts.label}")
def load(publication: Publishing, filters: Filters, parts: Parts) -> None:
    """Put the parts, as they come, where readers cannot see them yet."""
    for part in parts:
        before = publication.read
        publication.stage(filtered(filters, part))
        if publication.read // _PROGRESS_ROWS > before // _PROGRESS_ROWS:
            tell(f"{publication.load.target.name}: {publication.read:,} rows so far")


def load_all(publication: Publishing, filters: Filters, parts: Parts) -> None:
    with closing(parts):
        load(publication, filters, parts)
