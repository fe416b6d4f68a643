"""What must still be done if the process is ended without unwinding."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_duties: list[Callable[[], object]] = []


@contextmanager
def on_forced_exit(duty: Callable[[], object]) -> Iterator[None]:
    _duties.append(duty)
    try:
        yield
    finally:
        _duties.remove(duty)


def run_exit_hooks() -> None:
    """The innermost first."""
    for duty in reversed(_duties):
        with suppress(Exception):
            duty()
