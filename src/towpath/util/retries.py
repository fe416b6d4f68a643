"""Retry a call after a series of pauses."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from tenacity import Retrying, retry_if_exception, stop_after_attempt

from towpath.util import stopping

T = TypeVar("T")


def call_with_retries(call: Callable[[], T], delays: Sequence[float], may_retry: Callable[[BaseException], bool]) -> T:
    """Retry once after each delay, in seconds, and then raise the last error. Stopping the run ends a pause at once."""
    return Retrying(
        retry=retry_if_exception(may_retry),
        stop=stop_after_attempt(len(delays) + 1),
        wait=lambda state: [*delays, 0][state.attempt_number - 1],  # tenacity also asks after the last attempt
        sleep=stopping.sleep,
        reraise=True,
    )(call)
