"""Stopping a run's work in every thread, and on every server. A process has one run at a time.

A signal interrupts only the main thread, and a server goes on with a query whose client has gone. So whatever waits
on a server is `cancellable`, and whatever polls or backs off uses `sleep`.
"""

import atexit
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

_CANCEL_SECONDS = 1

requested = threading.Event()
_is_cleaning_up = ContextVar("is_cleaning_up", default=False)


class Stopped(BaseException):
    """The run is being stopped. Like KeyboardInterrupt, it is no failure to catch or retry."""

    def __init__(self, message: str = "The run is being stopped.") -> None:
        super().__init__(message)


def raise_if_requested() -> None:
    if requested.is_set():
        raise Stopped


def sleep(seconds: float) -> None:
    if requested.wait(seconds):
        raise Stopped


class _Work:
    """The lock keeps a connection from being closed while another thread cancels its query."""

    def __init__(self, cancel: Callable[[], object]) -> None:
        self._cancel = cancel
        self.is_cleanup = _is_cleaning_up.get()
        self.lock = threading.RLock()

    def cancel(self) -> None:
        with self.lock, suppress(Exception):  # the server may be out of reach, or the work already over
            if self in _under_way:
                self._cancel()


_under_way: set[_Work] = set()


@contextmanager
def cancellable(cancel: Callable[[], object]) -> Iterator[None]:
    """Call `cancel` if the run is stopped during the block. It may be called from any thread, and more than once."""
    _under_way.add(work := _Work(cancel))
    try:
        if not work.is_cleanup:
            raise_if_requested()
        yield
    finally:
        with work.lock:
            # The main thread can get here on a signal's exception before the stop has been requested.
            is_stopped = requested.is_set() or not isinstance(sys.exception(), Exception | None)
            if is_stopped and not work.is_cleanup:
                work.cancel()
            _under_way.discard(work)


@contextmanager
def cleaning_up() -> Iterator[None]:
    """Let the block reach servers even though the run is being stopped."""
    token = _is_cleaning_up.set(True)
    try:
        yield
    finally:
        _is_cleaning_up.reset(token)


def cancel_all(*, including_cleanup: bool = False) -> None:
    """Cancel whatever is under way. Each has a thread, so that a server that does not answer holds up no other."""
    chosen = [work for work in _under_way.copy() if including_cleanup or not work.is_cleanup]
    threads = [threading.Thread(target=work.cancel, daemon=True) for work in chosen]
    deadline = time.monotonic() + _CANCEL_SECONDS
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))


@atexit.register
def _cancel_at_exit() -> None:
    """A daemon thread may still be in a query. No new thread can start by now."""
    for work in _under_way.copy():
        work.cancel()
