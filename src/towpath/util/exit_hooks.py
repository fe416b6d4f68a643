"""Hooks that must run even if the process ends without unwinding its stack."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_hooks: list[Callable[[], object]] = []


@contextmanager
def on_forced_exit(hook: Callable[[], object]) -> Iterator[None]:
    _hooks.append(hook)
    try:
        yield
    finally:
        _hooks.remove(hook)


def run_exit_hooks() -> None:
    """Run the hooks, innermost first, and ignore their errors."""
    for hook in reversed(_hooks):
        with suppress(Exception):
            hook()
