"""Stopping a run on Ctrl-C, on SIGTERM (which is how a worker cancels it) and at its `timeout`."""

import contextvars
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from prefect.context import FlowRunContext
from prefect.exceptions import TerminationSignal
from prefect.flow_engine import FlowRunTimeoutError
from prefect.states import Crashed, Failed
from prefect.task_runners import ThreadPoolTaskRunner
from prefect.utilities.timeout import timeout

from towpath.config.deployments import SHARD_FLOW
from towpath.config.spans import span
from towpath.flows.runtime.hooks import tell_of_failure
from towpath.util import stopping
from towpath.util.exit_hooks import run_exit_hooks

GRACE_SECONDS = 3  # for the steps to roll back and tidy up
_LAST_SECONDS = 15  # for telling Prefect and Slack, if they are slow to answer
_CANCEL_EVERY_SECONDS = 0.25  # a cancel that arrives between two statements does nothing
_ENDED = 0  # is no signal's number

# A process that a Python filter forks must not pass its own signals off as the run's.
os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))


@contextmanager
def within(limit: str) -> Iterator[None]:
    """A stopped block raises FlowRunTimeoutError, KeyboardInterrupt or TerminationSignal, once its tasks have ended.

    If they have not ended after GRACE_SECONDS, the stop is reported from here and the process exits. A user's
    process is never ended, so `towpath.run` goes on waiting.
    """
    context = FlowRunContext.get()
    assert context and isinstance(context.task_runner, ThreadPoolTaskRunner)
    watcher = _Watcher(context, limit)
    try:
        with watcher.watching():
            try:
                with timeout(span(limit).total_seconds(), FlowRunTimeoutError):
                    yield
            except BaseException as error:
                if watcher.cause or isinstance(error, FlowRunTimeoutError) or not isinstance(error, Exception):
                    stopping.requested().set()
                    stopping.cancel_all()
                    context.task_runner.cancel_all()  # which waits for those that are running
                raise
    except BaseException:
        if not watcher.cause:
            raise
    finally:
        stopping.requested().clear()
    # Whatever the block raised: a cancelled query has an error of its own, and a filter may swallow the interruption.
    if watcher.cause == signal.SIGALRM:
        raise FlowRunTimeoutError(limit)
    if watcher.cause == signal.SIGTERM:
        raise TerminationSignal(signal.SIGTERM)
    if watcher.cause == signal.SIGINT:
        raise KeyboardInterrupt


def _signal_in_main_thread() -> signal.Signals | None:
    """Return the signal whose exception the main thread is handling, as it does while it waits for its tasks to end."""
    handled: Any = sys._current_exceptions().get(threading.main_thread().ident or 0)
    error = handled[1] if isinstance(handled, tuple) else handled  # Python 3.11 gives a tuple.
    if isinstance(error, KeyboardInterrupt):
        return signal.SIGINT
    return signal.SIGTERM if isinstance(error, TerminationSignal) else None


class _Watcher:
    """A thread that hears of a signal at once, even while the main thread is in a call that cannot be interrupted.

    It sets no handler, because a worker's Cancel ends as a crash unless Prefect's own is in place.
    """

    def __init__(self, context: Any, limit: str) -> None:
        self._context, self._limit = context, limit
        self._deadline = time.monotonic() + span(limit).total_seconds()
        self._ended = threading.Event()
        self._gets_signals = threading.current_thread() is threading.main_thread()
        self._previous_fd = -1
        self.cause: signal.Signals | None = None  # SIGALRM stands for the `timeout`

    @contextmanager
    def watching(self) -> Iterator[None]:
        reader, writer = socket.socketpair()
        with reader, writer, ExitStack() as stack:
            writer.setblocking(False)
            thread = threading.Thread(target=contextvars.copy_context().run, args=[self._watch, reader], daemon=True)
            thread.start()
            try:
                if self._gets_signals:
                    self._previous_fd = signal.set_wakeup_fd(writer.fileno())
                    stack.callback(signal.set_wakeup_fd, self._previous_fd)
                yield
            finally:
                self._ended.set()
                writer.send(bytes([_ENDED]))
                thread.join()

    def _wait_for_stop(self, signals: socket.socket) -> signal.Signals | None:
        while (left := self._deadline - time.monotonic()) > 0:
            if not self._gets_signals and (cause := _signal_in_main_thread()):
                return cause
            signals.settimeout(left if self._gets_signals else min(left, _CANCEL_EVERY_SECONDS))
            with suppress(TimeoutError):
                if (number := signals.recv(1)[0]) != _ENDED and self._previous_fd >= 0:
                    with suppress(OSError):
                        os.write(self._previous_fd, bytes([number]))  # an event loop's handlers depend on it
                if number in (signal.SIGINT, signal.SIGTERM):
                    return signal.Signals(number)
                if number == _ENDED and time.monotonic() < self._deadline:
                    return None
        return signal.SIGALRM

    def _watch(self, signals: socket.socket) -> None:
        self.cause = self._wait_for_stop(signals)
        if not self.cause:
            return
        stopping.requested().set()
        deadline = time.monotonic() + GRACE_SECONDS
        stopping.cancel_all()
        while not self._ended.wait(_CANCEL_EVERY_SECONDS):
            if time.monotonic() > deadline and not stopping.is_isolated():
                self._abandon()
            stopping.cancel_all()

    def _abandon(self) -> None:
        """Leaves the destination as a kill would."""
        threading.Timer(2 * _LAST_SECONDS, os._exit, [1]).start()
        with stopping.cleaning_up():
            report = threading.Thread(target=contextvars.copy_context().run, args=[self._report], daemon=True)
        report.start()
        report.join(_LAST_SECONDS)
        stopping.cancel_all(including_cleanup=True)
        run_exit_hooks()
        os._exit(1 if self.cause == signal.SIGALRM else 128 + (self.cause or 0))

    def _report(self) -> None:
        context = self._context
        state: Any = Crashed(message="The run was stopped, and was ended since one of its steps went on.")
        if self.cause == signal.SIGALRM:
            state = Failed(name="TimedOut", message=f"The run went past its `timeout` of {self._limit}, and was ended.")
        print(state.message, file=sys.stderr, flush=True)
        with suppress(Exception):
            if not context.client.read_flow_run(context.flow_run.id).state.is_running():
                return  # its worker is cancelling or rescheduling it
            context.client.set_flow_run_state(context.flow_run.id, state)
        if context.flow.name != SHARD_FLOW:  # whose parent tells Slack
            tell_of_failure(context.flow, context.flow_run, state)
