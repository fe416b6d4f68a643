"""Retrying a call, or a whole load."""

import logging
from collections.abc import Callable, Sequence
from tempfile import gettempdir

from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt

from towpath.errors import DISK_FULL, DataError, OvertakenError, StalePlanError, TransientError
from towpath.util import stopping

BACK_OFF_SECONDS = (1, 4, 15)
MOST_PLANS = 10
_log = logging.getLogger("towpath")


def call_with_retries[T](
    call: Callable[[], T],
    delays: Sequence[float],
    may_retry: Callable[[BaseException], bool],
    before_sleep: Callable[[RetryCallState], None] | None = None,
) -> T:
    """Retry once after each delay, in seconds, and then raise the last error. Stopping the run ends a pause at once."""
    return Retrying(
        retry=retry_if_exception(may_retry),
        stop=stop_after_attempt(len(delays) + 1),
        wait=lambda state: [*delays, 0][state.attempt_number - 1],  # tenacity also asks after the last attempt
        sleep=stopping.sleep,
        before_sleep=before_sleep,
        reraise=True,
    )(call)


def is_outage(error: object) -> bool:
    return isinstance(error, TransientError) and not isinstance(error, StalePlanError)


def with_retries[T](load: Callable[[], T]) -> T:
    """Every try starts from a fresh plan, which also finds out whether a commit whose reply was lost went through."""

    def warn(state: RetryCallState) -> None:
        _log.warning("%s Trying again in %g s.", state.outcome and state.outcome.exception(), state.upcoming_sleep)

    return call_with_retries(lambda: _planning_again(load), BACK_OFF_SECONDS, is_outage, warn)


def _planning_again[T](load: Callable[[], T]) -> T:
    plans = 1
    while True:
        try:
            return _unless_stopped(load)
        except StalePlanError as error:
            plans += not isinstance(error, OvertakenError)  # Then the queue at the table has moved on.
            if plans > MOST_PLANS:
                raise
            _log.info("%s Planning again.", error)
        except OSError as error:
            if error.errno not in DISK_FULL:
                raise
            raise DataError(f"The scratch disk, {gettempdir()}, is full. Give it more room, or set TMPDIR.") from None


def _unless_stopped[T](load: Callable[[], T]) -> T:
    """The error of a query that a stop has cancelled is neither retried nor taken for the load's own."""
    stopping.raise_if_requested()
    try:
        return load()
    except Exception:
        stopping.raise_if_requested()
        raise
