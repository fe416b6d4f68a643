"""Files, tables and tabs as Prefect assets. They go by their blocks' names, which every flow spells alike."""

import re
from collections.abc import Iterable
from copy import copy
from typing import Any, TypeVar, cast

from prefect import Task
from prefect.assets import Asset

from towpath.config.destinations import DestinationOptions, FileOptions, TableOptions

_Task = TypeVar("_Task", bound=Task[Any, Any])


def asset(block: str, name: str) -> str:
    return f"towpath://{block}/" + re.sub(r"[^-./*=\w]", "_", name.lower())[:300]


def asset_at(destination: DestinationOptions, name: str) -> str:
    if isinstance(destination, TableOptions):
        return asset(destination.database, name)
    return asset(destination.store if isinstance(destination, FileOptions) else destination.workbook, name)


def making(task: _Task, made: str, sources: Iterable[str]) -> _Task:
    """A shallow copy, since `with_options` would read the function's source again for each table."""
    twin: Any = copy(task)
    twin.assets, twin.asset_deps = [Asset(key=made)], [Asset(key=key) for key in sources if key != made]
    return cast(_Task, twin)
