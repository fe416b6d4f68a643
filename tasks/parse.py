"""The tasks that turn extracted data into batches. Each hands them on while it goes on reading."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from itertools import chain, islice

from prefect import task

from towpath.core import Batch, Plan
from towpath.core.store import fetch
from towpath.errors import DataError
from towpath.formats.parser import Parser
from towpath.sources.base import Source
from towpath.sources.files.base import StoreSource
from towpath.tasks.common import STEP
from towpath.util import stopping
from towpath.util.channel import Channel
from towpath.util.scratch import scratch_folder


def _send(source: Source, data: object, channel: Channel[Batch]) -> None:
    """Read and type the rows."""
    with closing(source.parse(data)) as batches:
        for batch in batches:
            if not channel.put(batch):
                return


# They are never retried, since their first batches may be loaded already. A run that tries again starts from its plan.
parse = task(**STEP, name="parse", task_run_name="parse {data}")(_send)
query = task(**STEP, name="extract", task_run_name="extract {data}")(_send)


def _batches(source: Source, data: object) -> Generator[Batch]:
    """If the task fails this raises, so that some of the rows can never pass for all of them."""
    channel: Channel[Batch] = Channel()
    future = (query if source.from_database else parse).submit(source, data, channel)
    future.add_done_callback(lambda _: channel.close())
    try:
        for batch in channel:
            yield batch
            stopping.raise_if_requested()  # A Python filter may have swallowed the interruption.
        future.result()
        stopping.raise_if_requested()
    finally:
        channel.close()
        future.wait()


def _started[T](items: Iterator[T]) -> Iterator[T]:
    return chain(list(islice(items, 1)), items)


@contextmanager
def parse_each(source: Source, extracted: Generator[object]) -> Iterator[Iterator[tuple[str, Iterator[Batch]]]]:
    """Give each unit's name and batches. Entering waits for the first batch, so a slow start holds no table's lock."""

    def units() -> Generator[tuple[str, Iterator[Batch]]]:
        for data in extracted:
            with closing(_batches(source, data) if source.needs_parsing else source.parse(data)) as batches:
                yield str(data), _started(batches)

    with closing(extracted), closing(units()) as each:
        yield _started(each)


@task(**STEP, task_run_name="screen {source}")
def screen(source: StoreSource, planned: Plan) -> dict[str, DataError]:
    """Read each file on its own, writing nothing, to find those that are bad."""
    reading, errors = source.reading(planned.state), {}
    for each in source.objects:
        with scratch_folder() as folder:
            try:
                for batch in Parser(reading, each_file=True).batches([fetch(source.store, each, folder)]):
                    source.filters.apply(batch)
            except DataError as error:
                errors[each.key] = error
    return errors
