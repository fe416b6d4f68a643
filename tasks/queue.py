from prefect import task

from towpath.connectors.s3.queue import SqsQueue
from towpath.sources.files.arrivals import Arrivals
from towpath.tasks.common import RETRIED


@task(**RETRIED, task_run_name="acknowledge {queue.name}")
def acknowledge(queue: SqsQueue, arrivals: Arrivals) -> None:
    """Delete the messages whose files are all published."""
    queue.delete(arrivals.finished)
