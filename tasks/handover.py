"""A task that hands finished parts to the flow while it goes on reading."""

from collections.abc import Callable, Generator
from contextlib import closing

from prefect.futures import PrefectFuture

from towpath.conveyor import Conveyor
from towpath.parts import Part


class Handover(Conveyor[Part]):
    def send(self, parts: Generator[Part, None, None]) -> None:
        with closing(parts):
            for part in parts:
                if not self.put(part):
                    return


def handed_over(submit: Callable[[Handover], PrefectFuture[None]]) -> Generator[Part, None, None]:
    """The task's parts. If it fails this raises, so that some of the rows can never pass for all of them."""
    handover = Handover()
    future = submit(handover)
    future.add_done_callback(lambda _: handover.close())
    try:
        yield from handover
    finally:
        handover.close()
        future.wait()
    future.result()
