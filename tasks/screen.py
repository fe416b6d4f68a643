from prefect import task

from towpath.core.store import StoredObject, fetch
from towpath.errors import DataError
from towpath.formats.parser import Parser
from towpath.sources.files.bundles import Plan
from towpath.tasks.common import STEP
from towpath.tasks.route_job import RouteJob
from towpath.util.scratch import scratch_folder


@task(**STEP, task_run_name="screen {job}")
def screen(job: RouteJob, planned: Plan) -> dict[str, DataError]:
    """Read each file on its own, writing nothing, to find those that are bad."""
    reading = job.reading(planned.record)

    def fault_in(listed: StoredObject) -> DataError | None:
        with scratch_folder() as folder:
            try:
                for part in Parser(reading, each_file=True).parts([fetch(job.store, listed, folder)]):
                    job.filters.apply(part)
            except DataError as error:
                return error
        return None

    return {each.key: fault for each in planned.objects if (fault := fault_in(each))}
