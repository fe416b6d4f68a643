"""Prefect flows that move files and queries into a warehouse."""

from collections.abc import Callable
from typing import Any

from towpath.api import run
from towpath.errors import TowpathError

__all__ = ["TowpathError", "python_filter", "python_source", "run"]


def python_filter[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark a function from a pandas DataFrame to a DataFrame, so that a pipeline may name it.

    Anyone who can start a run can edit its parameters; the mark keeps them from calling other code.
    """
    function.__dict__["towpath_filter"] = True
    return function


def python_source[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark a function that yields rows, so that a pipeline may name it as its source."""
    function.__dict__["towpath_source"] = True
    return function
