"""The task that brings a unit of work to the local disk."""

import shutil
from collections.abc import Generator
from pathlib import Path

from prefect import task

from towpath.core import Plan
from towpath.sources.base import Source
from towpath.tasks.common import RETRIED
from towpath.util.scratch import scratch_folder


@task(**RETRIED, task_run_name="extract {unit}")
def extract(source: Source, unit: object, scratch: Path) -> object:
    """Bring the planned version of the data to the local disk."""
    scratch.mkdir(exist_ok=True)
    return source.extract(unit, scratch)


def extract_each(source: Source, planned: Plan) -> Generator[object]:
    """Yield each unit's data. The next is extracted meanwhile, so the disk holds two at most."""
    with scratch_folder() as scratch:
        if not source.extracts_to_disk:
            yield from (source.extract(unit, scratch) for unit in planned.units)
            return
        first, *others = planned.units
        data = extract(source, first, scratch / "0")
        for number, unit in enumerate(others):
            coming = extract.submit(source, unit, scratch / str(number + 1))
            try:
                yield data
            finally:
                coming.wait()
            shutil.rmtree(scratch / str(number))
            data = coming.result()
        yield data
