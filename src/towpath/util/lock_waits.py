"""Saying in the log that a run waits for a lock."""

import contextvars
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache

_QUIET_SECONDS = 2  # a shorter wait is not worth a line
_LONGEST_PAUSE_SECONDS = 60


class _Call:
    def __init__(self, describe: Callable[[], str | None]) -> None:
        self._describe = describe
        self._context = contextvars.copy_context()  # which says whose log it is
        self._pause = _QUIET_SECONDS
        self._due = time.monotonic() + self._pause

    def report_if_due(self) -> None:
        if time.monotonic() < self._due:
            return
        self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
        self._due = time.monotonic() + self._pause
        if (message := self._describe()) and self in _calls:
            _calls.discard(self)
            self._context.run(logging.getLogger("towpath").info, "%s", message)


_calls: set[_Call] = set()


@contextmanager
def reporting_wait(describe: Callable[[], str | None]) -> Iterator[None]:
    """While the block is slow, ask `describe` now and then what it waits for, and log the first answer."""
    _start_watching()
    _calls.add(call := _Call(describe))
    try:
        yield
    finally:
        _calls.discard(call)


@cache
def _start_watching() -> None:
    """One thread serves every call, since most calls take less time than starting a thread."""
    threading.Thread(target=_watch, name="towpath-lock-waits", daemon=True).start()


def _watch() -> None:
    while True:
        time.sleep(0.5)
        for call in _calls.copy():
            with suppress(Exception):  # a load does not depend on its log
                call.report_if_due()
