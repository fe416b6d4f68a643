"""Filters that users write in Python."""

import importlib
import inspect
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa

from towpath.errors import ConfigError, DataError
from towpath.parts import Part
from towpath.values.arrays import whole
from towpath.values.convert import standardised
from towpath.values.names import repeated

Function = Callable[[Any], Any]


def find_function(name: str) -> Function:
    """`module:function`, from the working directory or an installed package."""
    module, _, attribute = name.partition(":")
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        function: Function = getattr(importlib.import_module(module), attribute)
    except Exception as error:
        raise ConfigError(f"The filter `python: {name}` cannot be imported: {error!r}") from None
    if not getattr(function, "towpath_filter", False):
        raise ConfigError(f"The filter `python: {name}` must be marked with @towpath.python_filter.")
    return function


def source_of(function: Function) -> str:
    """The whole module, since the function's helpers decide its result too."""
    return inspect.getsource(sys.modules[function.__module__])


def apply_function(name: str, function: Function, part: Part) -> pa.Table:
    import pandas as pd

    # Arrow-backed columns, or an integer column with a NULL would turn into floats.
    frame = part.rows.to_pandas(types_mapper=pd.ArrowDtype)
    fault = f"{part.place()}: the filter `python: {name}`"
    try:
        result = function(frame)
    except Exception as error:
        frames = "".join(traceback.format_tb(error.__traceback__)[1:4])
        raise DataError(f"{fault} raised {type(error).__name__}.", f"{error}\n{frames}") from None
    if not isinstance(result, pd.DataFrame):
        raise DataError(f"{fault} must return a DataFrame.")
    if len(result) > len(part.rows):
        raise DataError(f"{fault} returned more rows than it was given, so they cannot be accounted for.")
    if any(result.index.names):
        result = result.reset_index()
    if result.columns.empty or repeated(map(str, result.columns)):
        raise DataError(f"{fault} must return columns, each with a name of its own.")
    try:
        rows = pa.Table.from_pandas(result, preserve_index=False)
    except pa.ArrowException as error:
        raise DataError(f"{fault} returned a column of mixed types.", str(error)) from None
    return pa.table([standardised(whole(column)) for column in rows.columns], rows.column_names)
