"""Stopping a run's work in every thread, and on every server.

A signal interrupts only the main thread, and a server goes on with a query whose client has gone. So whatever waits
on a server is `cancellable`, and whatever polls or backs off uses `sleep`.

A worker's process and the command have one run at a time. In a user's process each run is isolated, and a thread
that works for it needs a copy of its context.
"""

import atexit
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

_CANCEL_SECONDS = 1

_PROCESS_WIDE = threading.Event()
_requested = ContextVar("requested", default=_PROCESS_WIDE)
_is_cleaning_up = ContextVar("is_cleaning_up", default=False)


class Stopped(BaseException):
    """The run is being stopped. Like KeyboardInterrupt, it is no failure to catch or retry."""

    def __init__(self, message: str = "The run is being stopped.") -> None:
        super().__init__(message)


def requested() -> threading.Event:
    """Return the event that is set while the current run is being stopped."""
    return _requested.get()


def isolate() -> None:
    """Keep the run in the current context apart from the others, so that stopping one stops no other."""
    _requested.set(threading.Event())


def is_isolated() -> bool:
    return requested() is not _PROCESS_WIDE


def raise_if_requested() -> None:
    if requested().is_set():
        raise Stopped


def sleep(seconds: float) -> None:
    if requested().wait(seconds):
        raise Stopped


class _Work:
    """The lock keeps a connection from being closed while another thread cancels its query."""

    def __init__(self, cancel: Callable[[], object]) -> None:
        self._cancel = cancel
        self.requested = requested()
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
            is_stopped = work.requested.is_set() or not isinstance(sys.exception(), Exception | None)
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
    """Cancel the current run's work. Each cancel has a thread, so that a silent server holds up no other."""
    ours = [work for work in _under_way.copy() if work.requested is requested()]
    chosen = [work for work in ours if including_cleanup or not work.is_cleanup]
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
