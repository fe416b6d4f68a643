"""Filters that users write in Python."""

import ast
import importlib
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
lazy import pandas as pd

from towpath.core import Batch
from towpath.errors import ConfigError
from towpath.values.arrays import whole
from towpath.values.convert import standardised
from towpath.values.names import repeated

Function = Callable[..., Any]
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def find_function(name: str, role: Literal["filter", "source"] = "filter") -> Function:
    """`module:function`, from the working directory or an installed package."""
    module, _, attribute = name.partition(":")
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        function: Function = getattr(importlib.import_module(module), attribute)
    except Exception as error:
        raise ConfigError(f"The {role} `python: {name}` cannot be imported: {error!r}") from None
    if not getattr(function, f"towpath_{role}", False):
        raise ConfigError(f"The {role} `python: {name}` must be marked with @towpath.python_{role}.")
    home = function.__module__ if role == "filter" else module  # A library may have made a source, as dlt does.
    if not Path(getattr(sys.modules.get(home), "__file__", None) or "").is_file():
        raise ConfigError(f"The {role} `python: {name}` is not in a file. Move it to a module, and name that.")
    return function


@cache  # A notebook goes on running the code that it imported, even if the file is edited.
def source_of(function: Function, module: str = "") -> str:
    """Its whole module, and the project's other modules that this uses, since its helpers decide its result too.

    Comments, docstrings and layout are left out. `module` names the module to start from, if it is another.
    """
    return "\n\n".join(map(_bare_code, _files_of(module or function.__module__)))


def text_of(function: Function) -> str:
    """The same modules as they are written, which is how records of format 1 knew a filter."""
    return "".join(file.read_text("utf-8", "replace") for file in _files_of(function.__module__))


def _files_of(module: str) -> list[Path]:
    """Found by their text, since an import inside a function has yet to run."""
    first = Path(inspect.getfile(sys.modules[module]))
    home = first.parents[module.count(".") + (first.stem == "__init__")]
    is_installed = home.name in ("site-packages", "dist-packages")
    package = module.partition(".")[0]
    files = [first]
    for file in files:  # which grows
        for level, name in _imports(file):
            parts = name.split(".")
            if level:
                roots = list(file.parents[level - 1 : level])
            else:
                roots = [Path.cwd(), home] if parts[0] == package or not is_installed else [Path.cwd()]
            stems = [root.joinpath(*parts[:end]) for root in roots for end in range(not level, len(parts) + 1)]
            for each in (each for stem in stems for each in (stem / "__init__.py", Path(f"{stem}.py"))):
                if each not in files and each.is_file():
                    files.append(each)
    return files


def _imports(file: Path) -> Iterator[tuple[int, str]]:
    """The names that may be modules, each with its number of leading dots."""
    for node in ast.walk(_tree(file) or ast.Pass()):
        match node:
            case ast.Import():
                yield from ((0, alias.name) for alias in node.names)
            case ast.ImportFrom():
                yield from ((node.level, f"{node.module or ''}.{alias.name}".lstrip(".")) for alias in node.names)
            case ast.Call(
                func=ast.Name(id="import_module" | "__import__") | ast.Attribute(attr="import_module"),
                args=[ast.Constant(value=str(name)), *_],
            ):
                yield len(name) - len(name.lstrip(".")), name.lstrip(".")


def _tree(file: Path) -> ast.Module | None:
    """None for a module that is not valid Python, which is a fault only if the filter comes to import it."""
    try:
        return ast.parse(file.read_bytes())
    except SyntaxError, ValueError:
        return None


def _bare_code(file: Path) -> str:
    text = file.read_text("utf-8", "replace")
    if not (tree := _tree(file)):
        return text
    if "__doc__" not in text:  # or a docstring may be data
        for node in ast.walk(tree):
            if isinstance(node, _DOCUMENTED) and ast.get_docstring(node) is not None:
                del node.body[0]
    # Unlike `ast.dump`, this hardly differs between versions of Python.
    return ast.unparse(tree)


def apply_function(name: str, function: Function, batch: Batch) -> pa.Table:
    # Arrow-backed columns, or an integer column with a NULL would turn into floats.
    frame = batch.rows.to_pandas(types_mapper=pd.ArrowDtype)
    error_at, fault = batch.place().error, f": the filter `python: {name}`"
    try:
        result = function(frame)
    except Exception as error:
        frames = "".join(traceback.format_tb(error.__traceback__)[1:4])
        raise error_at(f"{fault} raised {type(error).__name__}.", f"{error}\n{frames}") from None
    if not isinstance(result, pd.DataFrame):
        raise error_at(f"{fault} must return a DataFrame.")
    if len(result) > len(batch.rows):
        raise error_at(f"{fault} returned more rows than it was given, so they cannot be accounted for.")
    if any(result.index.names):
        result = result.reset_index()
    if result.columns.empty or repeated(map(str, result.columns)):
        raise error_at(f"{fault} must return columns, each with a name of its own.")
    try:
        rows = pa.Table.from_pandas(result, preserve_index=False)
    except pa.ArrowException as error:
        raise error_at(f"{fault} returned a column of mixed types.", str(error)) from None
    return pa.table([standardised(whole(column)) for column in rows.columns], rows.column_names)
