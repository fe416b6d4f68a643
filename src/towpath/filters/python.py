"""Filters that users write in Python."""

import ast
import importlib
import inspect
import sys
import traceback
from collections.abc import Callable
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType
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
    """Its whole module, and the project's other modules that this uses, since its helpers decide its result too."""
    modules = [sys.modules[function.__module__]]
    for module in modules:  # which grows
        modules += [each for each in _imported_by(module) if each not in modules and _is_beside(each, modules[0])]
    return "".join(Path(inspect.getfile(each)).read_text("utf-8") for each in modules)


def _imported_by(module: ModuleType) -> list[ModuleType]:
    """By its text, since a constant that was imported does not say where it came from."""
    names = []
    for node in ast.walk(ast.parse(Path(inspect.getfile(module)).read_bytes())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), module.__package__)
            names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    return [sys.modules[name] for name in dict.fromkeys(names) if name in sys.modules]


def _is_beside(module: ModuleType, first: ModuleType) -> bool:
    """Whether it is in the same package as the first, or was imported from the working directory."""
    top, file = module.__name__.partition(".")[0], Path(getattr(module, "__file__", None) or "")
    is_local = file.is_relative_to(Path.cwd() / top) or file == Path.cwd() / f"{top}.py"
    return file.suffix == ".py" and (is_local or top == first.__name__.partition(".")[0])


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
