from collections.abc import Generator
from pathlib import Path

from prefect import task

from towpath.core.store import Store
from towpath.sources.files.bundles import Bundle, Plan
from towpath.tasks.common import RETRIED


@task(**RETRIED, task_run_name="extract {bundle}")
def extract(store: Store, bundle: Bundle, scratch: Path) -> Bundle:
    """Bring the listed version of each object to the local disk, and take its digest."""
    return bundle.fetched(store, scratch)


def extracted(store: Store, planned: Plan, scratch: Path) -> Generator[Bundle, None, None]:
    """Each bundle in turn. The next is fetched meanwhile, so the disk holds two at most."""
    first, *others = planned.bundles()
    bundle = extract(store, first, scratch)
    for other in others:
        coming = extract.submit(store, other, scratch)
        try:
            yield bundle
        finally:
            coming.wait()
        bundle.discard(scratch)
        bundle = coming.result()
    yield bundle
