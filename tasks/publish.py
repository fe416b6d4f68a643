"""The tasks that end a load."""

from prefect import task
from prefect.assets import materialize

from towpath.core.identity import asset
from towpath.core.state import Checkpoint
from towpath.core.store import Queue
from towpath.core.summary import Outcome
from towpath.sources.base import Source
from towpath.sources.files.arrivals import Arrivals
from towpath.tasks.assets import making
from towpath.tasks.common import RETRIED, STEP
from towpath.writing.destination import Writer


@materialize("towpath://any", **STEP, name="publish", task_run_name="publish {writer.destination}")
def _commit(writer: Writer, checkpoint: Checkpoint) -> Outcome:
    """Check the table as it would be, then commit its rows and its load state together."""
    return writer.commit(checkpoint)


def publish(source: Source, writer: Writer, checkpoint: Checkpoint) -> Outcome:
    if not writer.publishes:
        return writer.commit(checkpoint)
    made = asset(source.destination.options.block, source.destination.name)
    return making(_commit, made, source.assets)(writer, checkpoint)


@task(**RETRIED, task_run_name="acknowledge {queue.name}")
def acknowledge(queue: Queue, arrivals: Arrivals) -> None:
    """Delete the messages whose files are all published."""
    queue.delete(arrivals.finished)
