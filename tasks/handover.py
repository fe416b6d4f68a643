"""A task that hands finished parts to the next while it goes on reading."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing

from prefect.futures import PrefectFuture

from towpath.core.batch import Batch
from towpath.util import stopping
from towpath.util.channel import Channel


class Handover(Channel[Batch]):
    def send(self, parts: Generator[Batch, None, None]) -> None:
        with closing(parts):
            for part in parts:
                if not self.put(part):
                    return


class Parts:
    """A running task's parts. If it fails, reading them raises, so some of the rows can never pass for all of them."""

    def __init__(self, label: object, submit: Callable[[Handover], PrefectFuture[None]]) -> None:
        self.label = label
        self._handover = Handover()
        self._future = submit(self._handover)
        self._future.add_done_callback(lambda _: self._handover.close())

    def __iter__(self) -> Iterator[Batch]:
        for part in self._handover:
            yield part
            stopping.raise_if_requested()  # a Python filter may have swallowed the interruption
        self._future.result()
        stopping.raise_if_requested()

    def close(self) -> None:
        self._handover.close()
        self._future.wait()
