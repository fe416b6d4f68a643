from prefect import task

from towpath.parts import Part
from towpath.publishing.publication import Publication
from towpath.tasks.common import STEP, tell

_PROGRESS_ROWS = 1_000_000


# Never retried: a broken connection takes the whole transaction with it. BigQuery's jobs retry by their ids.
@task(**STEP, task_run_name="load {part}")
def load(publication: Publication, part: Part) -> None:
    """Put a part where readers cannot see it yet."""
    before = publication.read
    publication.stage(part)
    if publication.read // _PROGRESS_ROWS > before // _PROGRESS_ROWS:
        tell(f"{publication.load.target.name}: {publication.read:,} rows so far")
