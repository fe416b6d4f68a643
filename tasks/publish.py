from prefect.assets import materialize

from towpath.core.summary import Outcome
from towpath.tasks.assets import asset_at, making
from towpath.tasks.common import STEP
from towpath.tasks.job import Job
from towpath.writing.writer import Publishing


@materialize("towpath://any", **STEP, task_run_name="publish {publication.load.target.name}")
def publish(publication: Publishing, fingerprint: str) -> Outcome:
    """Check the table as it would be, then commit its rows and its record together."""
    return publication.publish(fingerprint)


def published(job: Job, publication: Publishing, fingerprint: str = "") -> Outcome:
    made = asset_at(job.steps.destination, job.target.name)
    return making(publish, made, job.source_assets)(publication, fingerprint)
