"""The tasks that end a load."""

from collections.abc import Iterable
from copy import copy
from typing import Any, cast

from prefect import Task, task
from prefect.assets import Asset, materialize

from towpath.core import Checkpoint, Outcome, Queue
from towpath.core.identity import asset
from towpath.sources.base import Source
from towpath.sources.files.arrivals import Arrivals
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


def making[T: Task[Any, Any]](task: T, made: str, sources: Iterable[str]) -> T:
    """Tell Prefect which asset a task makes. It is a copy, since `with_options` would read its source again."""
    twin: Any = copy(task)
    twin.assets, twin.asset_deps = [Asset(key=made)], [Asset(key=key) for key in sources if key != made]
    return cast(T, twin)
