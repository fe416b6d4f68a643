"""What every task shares."""

import logging
import sys
from collections.abc import Callable
from tempfile import gettempdir
from typing import Any, TypeVar

from prefect import get_run_logger
from prefect.cache_policies import NO_CACHE
from prefect.exceptions import MissingContextError

from towpath.errors import DISK_FULL, DataError, OvertakenError, StalePlanError, TransientError
from towpath.util import stopping

T = TypeVar("T")
BACK_OFF_SECONDS = (1, 4, 15)
MOST_PLANS = 10
# Arguments are live connections and large tables: nothing to hash, and nothing to store.
STEP: dict[str, Any] = {"cache_policy": NO_CACHE, "persist_result": False}


def _may_pass(task: Any, task_run: Any, state: Any) -> bool:
    error = state.result(raise_on_failure=False)
    return isinstance(error, TransientError) and not isinstance(error, StalePlanError)


RETRIED: dict[str, Any] = STEP | {"retries": 2, "retry_delay_seconds": [1, 4], "retry_condition_fn": _may_pass}


def tell(message: str, level: int = logging.INFO) -> None:
    """Into the run's log, and onto the terminal of `towpath run`."""
    get_run_logger().log(level, "%s", message, extra={"for_terminal": True})


class _RunLogHandler(logging.Handler):
    """The library cannot import Prefect, so it logs to "towpath", and this passes that on."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            tell(record.getMessage(), record.levelno)
        except MissingContextError:  # as in `towpath check --connect`
            print(record.getMessage(), file=sys.stderr)


_library_log = logging.getLogger("towpath")
_library_log.addHandler(_RunLogHandler())
_library_log.setLevel(logging.INFO)
_library_log.propagate = False


def _unless_stopped(load: Callable[[], T]) -> T:
    """The error of a query that a stop has cancelled is neither retried nor taken for the load's own."""
    stopping.raise_if_requested()
    try:
        return load()
    except Exception:
        stopping.raise_if_requested()
        raise


def with_retries(load: Callable[[], T]) -> T:
    """Every try starts from a fresh plan, which also finds out whether a commit whose reply was lost went through."""
    delays, plans = iter(BACK_OFF_SECONDS), 1
    while True:
        try:
            return _unless_stopped(load)
        except OvertakenError as error:  # not counted, since the queue at the table has moved on
            tell(f"{error} Planning again.")
        except StalePlanError as error:
            if (plans := plans + 1) > MOST_PLANS:
                raise
            tell(f"{error} Planning again.")
        except OSError as error:
            if error.errno not in DISK_FULL:
                raise
            raise DataError(f"The scratch disk, {gettempdir()}, is full. Give it more room, or set TMPDIR.") from None
        except TransientError as error:
            if (delay := next(delays, None)) is None:
                raise
            tell(f"{error} Trying again in {delay} s.", logging.WARNING)
            stopping.sleep(delay)
