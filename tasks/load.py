from collections.abc import Generator
from contextlib import closing

from prefect import task

from towpath.filters.steps import Filters
from towpath.parts import Part
from towpath.publishing.delivery import Publishing
from towpath.tasks.common import STEP, tell
from towpath.tasks.filter import filtered

_PROGRESS_ROWS = 1_000_000


# Never retried: a broken connection takes the whole transaction with it. BigQuery's jobs retry by their ids.
@task(**STEP, task_run_name="load {part}")
def load(publication: Publishing, part: Part) -> None:
    """Put a part where readers cannot see it yet."""
    before = publication.read
    publication.stage(part)
    if publication.read // _PROGRESS_ROWS > before // _PROGRESS_ROWS:
        tell(f"{publication.load.target.name}: {publication.read:,} rows so far")


def load_all(publication: Publishing, filters: Filters, parts: Generator[Part, None, None]) -> None:
    with closing(parts):
        for part in parts:
            load(publication, filtered(filters, part))
