"""Telling Prefect which asset a task makes, and from what."""

from collections.abc import Iterable
from copy import copy
from typing import Any, cast

from prefect import Task
from prefect.assets import Asset


def making[T: Task[Any, Any]](task: T, made: str, sources: Iterable[str]) -> T:
    """A shallow copy, since `with_options` would read the function's source again for each table."""
    twin: Any = copy(task)
    twin.assets, twin.asset_deps = [Asset(key=made)], [Asset(key=key) for key in sources if key != made]
    return cast(T, twin)
