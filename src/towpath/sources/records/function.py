"""Calling a user's function, without letting its secrets out."""

import datetime as dt
import inspect
import json
import re
import sys
import traceback
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, quote_plus

import pyarrow as pa
from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError

from towpath.config.base import complaints
from towpath.config.load_records import RecordSourceOptions
from towpath.errors import ConfigError, DataError, listed
from towpath.filters.python import find_function, source_of

MAX_STATE_BYTES = 60_000  # Redshift's longest text has 65,535, and the state is stored with a few digests


@dataclass
class Run:
    """What a function receives as its parameter `run`."""

    date: dt.date
    state: dict[str, Any]


class SourceFunction:
    """A marked function with its arguments. Creating one checks them, and calls nothing."""

    def __init__(self, options: RecordSourceOptions, secrets: Mapping[str, str]) -> None:
        self.label = f"`{options.python}`"
        self._function: Any = find_function(options.python, "source")
        self._module = options.python.partition(":")[0]
        self._resources: list[Any] = []
        self._secrets = [
            spelling
            for each in secrets.values()
            for spelling in (each, each.strip(), quote(each), quote(each, ""), quote_plus(each), repr(each)[1:-1])
            if spelling
        ]
        try:
            signature = inspect.signature(self._function)
            self._takes_run = "run" in signature.parameters
            # A dlt resource that has its arguments already cannot be called again.
            self._is_ready = isinstance(self._function, Iterable) and not (
                self._takes_run or options.arguments or secrets
            )
            if not self._is_ready:
                signature.bind(**options.arguments, **secrets, **({"run": None} if self._takes_run else {}))
        except TypeError as error:
            raise ConfigError(f"{self.label} does not fit `source.arguments` and `source.secrets`: {error}.") from None
        self._arguments: dict[str, Any] = dict(secrets)
        for name, value in options.arguments.items():
            self._arguments[name] = self._argument(name, value, signature.parameters.get(name))

    @property
    def code(self) -> str:
        return source_of(self._function, self._module)

    @property
    def has_dlt_cursor(self) -> bool:
        """dlt knows this only once the resource has begun to yield."""
        steps = (getattr(each, "incremental", None) for each in self._resources)
        return any(getattr(each, "incremental", each) is not None for each in steps)

    def _argument(self, name: str, value: Any, parameter: inspect.Parameter | None) -> Any:
        """Convert a value, which YAML gives as text, to the type of the parameter or else of its default."""
        type_: Any = parameter.annotation if parameter else inspect.Parameter.empty
        if parameter and type_ is parameter.empty and type(parameter.default) in (str, int, float, bool):
            type_ = type(parameter.default)
        if type_ in (inspect.Parameter.empty, Any, "Any"):
            return _guessed(value)
        try:
            if isinstance(type_, str):  # as under `from __future__ import annotations`
                type_ = eval(type_, vars(sys.modules[self._function.__module__]))
            adapter = TypeAdapter(tuple[type_], config=ConfigDict(arbitrary_types_allowed=True))
            return adapter.validate_python([value])[0]
        except ValidationError as error:
            raise ConfigError(f"source.arguments.{name}{complaints(error).removeprefix('[1]')}") from None
        except (NameError, PydanticUserError) as error:
            raise ConfigError(f"The annotation of `{name}` in {self.label} cannot be used: {error}") from None

    def items(self, run: Run) -> Generator[Any]:
        """Call the function. Yield each row, DataFrame or record batch, and an empty list for an empty page."""
        with self._masking_errors():
            given = {"run": run} if self._takes_run else {}
            result: Any = self._function if self._is_ready else self._function(**self._arguments, **given)
        if type(result).__module__.startswith("dlt."):
            self._resources = list(getattr(result, "selected_resources", {"": result}).values())
        if len(self._resources) > 1:
            raise ConfigError(
                f"{self.label} is a dlt source with several resources, but a pipeline loads one table. "
                f"Return one of them, with `.with_resources(name)`: {listed(each.name for each in self._resources)}."
            )
        with self._masking_errors():
            is_stream = isinstance(result, Iterable) and not (isinstance(result, Mapping | str) or _is_table(result))
            for item in result if is_stream else [result]:
                if type(item) is dict:
                    yield item
                else:
                    yield from _flattened(item)

    @contextmanager
    def _masking_errors(self) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            frames = "".join(traceback.format_tb(error.__traceback__)[2:][-6:])
            message = f"The function {self.label} raised {type(error).__name__}."
            raise DataError(message, self.masked(f"{error}\n{frames}")) from None

    def masked(self, text: str) -> str:
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, "***")
        return text

    def check_state(self, state: object) -> None:
        """Raise DataError unless the state can be stored, and will read back exactly as it is."""
        if type(state) is not dict:
            raise DataError(f"{self.label} set `run.state` to a {type(state).__name__}. It must stay a dict.")
        for key, value in state.items():
            try:
                problem = next(self._problems({key: value}), None)
            except RecursionError:
                problem = "is nested too deeply"
            if problem:
                raise DataError(
                    f"{self.label} left `run.state[{self.masked(repr(key))[:40]}]`, which {problem}. The state may "
                    "hold text, finite numbers, booleans, None, lists and dicts with text keys, and no secret."
                )
        if (size := len(json.dumps(state))) > MAX_STATE_BYTES:
            raise DataError(
                f"{self.label} left {size:,} bytes of JSON in `run.state`, and the limit is {MAX_STATE_BYTES:,}. "
                "Keep a cursor there, not rows."
            )

    def _problems(self, value: Any) -> Iterator[str]:
        if type(value) is dict:
            yield from (f"has a key of type {type(key).__name__}" for key in value if type(key) is not str)
            yield from self._problems([*value, *value.values()])
        elif type(value) is list:
            for each in value:
                yield from self._problems(each)
        elif type(value) not in (str, int, float, bool, type(None)):
            yield f"holds a value of type {type(value).__name__}"
        elif type(value) is float and value - value != 0:
            yield "holds NaN or infinity"
        elif type(value) is str and self.masked(value) != value:
            yield "holds a secret"


def _guessed(value: Any) -> Any:
    """Read text as a number or a boolean if it reads back the same: 7 and true do, but 007 and 1.10 do not."""
    if isinstance(value, dict):
        return {key: _guessed(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_guessed, value))
    if isinstance(value, str) and re.fullmatch(r"true|false|-?[\d.]+", value):
        with suppress(ValueError):
            if json.dumps(parsed := json.loads(value)) == value:
                return parsed
    return value


def is_frame(item: object) -> bool:
    return "pandas" in sys.modules and isinstance(item, sys.modules["pandas"].DataFrame)


def _is_table(item: object) -> bool:
    return hasattr(item, "__arrow_c_stream__") or is_frame(item)


def _flattened(item: Any) -> Any:
    if isinstance(item, list | tuple) and item:
        return item
    if _is_table(item) and not is_frame(item):
        return pa.RecordBatchReader.from_stream(item)
    return [item]
