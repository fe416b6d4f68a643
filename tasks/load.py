"""The task that writes batches."""

from collections.abc import Iterator

from prefect import task

from towpath.core import Batch
from towpath.tasks.common import STEP, tell
from towpath.writing.destination import Writer

_PROGRESS_ROWS = 1_000_000


# It is never retried, since a broken connection takes the whole transaction with it.
@task(**STEP, task_run_name="load {unit}")
def load(writer: Writer, unit: str, batches: Iterator[Batch]) -> None:
    """Put the batches, as they come, where readers cannot see them yet."""
    for batch in batches:
        before = writer.read
        writer.write(batch)
        if writer.read // _PROGRESS_ROWS > before // _PROGRESS_ROWS:
            tell(f"{writer.destination}: {writer.read:,} rows so far")
