"""Two changes to Prefect's behaviour for towpath's own flows: a quieter log, and tolerance of a lost lease."""

import logging
from functools import partial
from typing import Any

from prefect import flow_engine
from prefect.context import FlowRunContext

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


def quieten_logs() -> None:
    """Keep Prefect from repeating an expected failure that the run has already logged."""
    for name in ("prefect.flow_runs", "prefect.task_runs", "prefect.engine"):
        logging.getLogger(name).addFilter(_is_worth_logging)


def _leniently(maintain: Any, *arguments: Any, **options: Any) -> Any:
    context = FlowRunContext.get()
    if context and context.flow and context.flow.fn.__module__.startswith("towpath."):
        options["raise_on_lease_renewal_failure"] = False
    return maintain(*arguments, **options)


def outlive_lost_leases() -> None:
    """Let a run go on when the server has forgotten its concurrency lease, as it does in a restart.

    Prefect would end the run so that two can never overlap, and has no setting to prevent that. Loads may overlap.
    """
    engine = vars(flow_engine)
    engine["maintain_concurrency_lease"] = partial(_leniently, engine["maintain_concurrency_lease"])
