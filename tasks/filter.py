from prefect import task

from towpath.core.batch import Batch
from towpath.filters.steps import Filters
from towpath.tasks.common import STEP


@task(**STEP, name="filter", task_run_name="filter {part}")
def filter_rows(filters: Filters, part: Batch) -> Batch:
    """Apply the pipeline's filters, in order."""
    return filters.apply(part)


def filtered(filters: Filters, part: Batch) -> Batch:
    return filter_rows(filters, part) if filters.steps else part
