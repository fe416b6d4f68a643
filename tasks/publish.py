from prefect import task

from towpath.publishing.delivery import Publishing
from towpath.summary import Outcome
from towpath.tasks.common import STEP


@task(**STEP, task_run_name="publish {publication.load.target.name}")
def publish(publication: Publishing, fingerprint: str = "") -> Outcome:
    """Check the table as it would be, then commit its rows and its record together."""
    return publication.publish(fingerprint)
