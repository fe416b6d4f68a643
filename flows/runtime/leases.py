"""Lets a run go on when the Prefect server has forgotten its concurrency lease, as it does in a restart.

Prefect would end the run, so that two can never overlap. Loads are safe to overlap, and it has no setting for that.
"""

from functools import partial
from typing import Any

from prefect import flow_engine
from prefect.context import FlowRunContext


def _leniently(maintain: Any, *arguments: Any, **options: Any) -> Any:
    context = FlowRunContext.get()
    if context and context.flow and context.flow.fn.__module__.startswith("towpath."):
        options["raise_on_lease_renewal_failure"] = False
    return maintain(*arguments, **options)


def outlive_lost_leases() -> None:
    engine = vars(flow_engine)
    engine["maintain_concurrency_lease"] = partial(_leniently, engine["maintain_concurrency_lease"])
