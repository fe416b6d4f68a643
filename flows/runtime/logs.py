"""Keeps Prefect from repeating an expected failure in the run's log, where the run has already told it once."""

import logging

from towpath.config.deployments import SHARD_FLOW
from towpath.config.files import FLOWS
from towpath.errors import TowpathError

_REPEATS = (
    "Task run failed with exception",
    "Encountered exception during execution",
    "Engine execution exited with unexpected exception",
    "Execution of flow run",
    "Flow run failed due to timeout",
)
_HOOKS = ("Running hook 'tell_", "Hook 'tell_")


def _is_worth_logging(record: logging.LogRecord) -> bool:
    if getattr(record, "flow_name", None) not in (*FLOWS, SHARD_FLOW, "<unknown>", None):
        return True  # it belongs to a user's own flow
    text = str(record.msg)
    if record.exc_info and isinstance(record.exc_info[1], TowpathError | TimeoutError):
        record.exc_info = None
        return not text.startswith(_REPEATS)
    if text.startswith("Finished in state"):
        record.msg, record.args = record.getMessage().partition("(")[0], ()  # without the state's message
    return not text.startswith((*_HOOKS, _REPEATS[-1]))


def quieten() -> None:
    for name in ("prefect.flow_runs", "prefect.task_runs", "prefect.engine"):
        logging.getLogger(name).addFilter(_is_worth_logging)
