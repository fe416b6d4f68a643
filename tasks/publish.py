from prefect import task

from towpath.publishing.publication import Publication
from towpath.summary import Outcome
from towpath.tasks.common import STEP


@task(**STEP, task_run_name="publish {publication.load.target.name}")
def publish(publication: Publication, fingerprint: str = "") -> Outcome:
    """Check the table as it would be, then commit its rows and its record together."""
    return publication.publish(fingerprint)
