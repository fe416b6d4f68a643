"""The options and the log that every task shares."""

import logging
import sys
from typing import Any

from prefect import get_run_logger
from prefect.cache_policies import NO_CACHE
from prefect.exceptions import MissingContextError

from towpath.util.retries import is_outage

# Arguments are live connections and large tables: nothing to hash, and nothing to store.
STEP: dict[str, Any] = {"cache_policy": NO_CACHE, "persist_result": False}


def _may_retry(task: Any, task_run: Any, state: Any) -> bool:
    return is_outage(state.result(raise_on_failure=False))


RETRIED: dict[str, Any] = STEP | {"retries": 2, "retry_delay_seconds": [1, 4], "retry_condition_fn": _may_retry}


def tell(message: str, level: int = logging.INFO) -> None:
    """Write to the run's log, and to the terminal of `towpath run`."""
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
