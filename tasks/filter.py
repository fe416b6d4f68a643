from prefect import task

from towpath.filters.steps import Filters
from towpath.parts import Part
from towpath.tasks.common import STEP


@task(**STEP, name="filter", task_run_name="filter {part}")
def filter_rows(filters: Filters, part: Part) -> Part:
    """Apply the pipeline's filters, in order."""
    return filters.apply(part)


def filtered(filters: Filters, part: Part) -> Part:
    return filter_rows(filters, part) if filters.steps else part
