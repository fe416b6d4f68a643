"""Log that a run is waiting for a lock."""

import contextvars
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache

_QUIET_SECONDS = 2  # a shorter wait is not worth a line
_LONGEST_PAUSE_SECONDS = 60


@dataclass(eq=False)
class _Wait:
    describe: Callable[[], str | None]
    context: contextvars.Context  # which says whose log it is
    due: float
    pause: float = _QUIET_SECONDS


_waits: set[_Wait] = set()


@contextmanager
def reporting_wait(describe: Callable[[], str | None]) -> Iterator[None]:
    """While the block is slow, ask `describe` now and then what it waits for, and log the first answer."""
    _start_watching()
    _waits.add(wait := _Wait(describe, contextvars.copy_context(), time.monotonic() + _QUIET_SECONDS))
    try:
        yield
    finally:
        _waits.discard(wait)


@cache
def _start_watching() -> None:
    """One thread serves every call, since most calls take less time than starting a thread."""
    threading.Thread(target=_watch, name="towpath-lock-waits", daemon=True).start()


def _watch() -> None:
    while True:
        time.sleep(0.5)
        for wait in [each for each in _waits.copy() if each.due <= time.monotonic()]:
            wait.pause = min(2 * wait.pause, _LONGEST_PAUSE_SECONDS)
            wait.due = time.monotonic() + wait.pause
            with suppress(Exception):  # a load does not depend on its log
                if (message := wait.describe()) and wait in _waits:
                    _waits.discard(wait)
                    wait.context.run(logging.getLogger("towpath").info, "%s", message)
