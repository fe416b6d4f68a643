"""Read another tool's options, and account for each of them in the report."""

import difflib
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

from towpath.errors import ConfigError

Line = tuple[str, str]  # kept, changed or refused; and a note
REQUIRED: Any = object()


class Options:
    """No value is ever put in the report or an error, since any might be a password."""

    def __init__(self, given: Any, path: str = "", report: dict[str, Line] | None = None) -> None:
        self.path = path
        self.report = {} if report is None else report
        if not isinstance(given, Mapping):
            raise ConfigError(f"{path or 'It'} must hold keys and their values.")
        self._given = given
        self._known: set[str] = set()
        self._children: list[Options] = []

    def __contains__(self, key: str) -> bool:
        self._known.add(key)
        return key in self._given

    def _name(self, key: str) -> str:
        return f"{self.path}.{key}".strip(".")

    def keep(self, key: str, default: Any = REQUIRED) -> Any:
        if key in self:
            self.report.setdefault(self._name(key), ("kept", ""))
        elif default is REQUIRED:
            self.refuse(key, "it is required")
        return self._given.get(key, default)

    def text(self, key: str, default: Any = REQUIRED) -> Any:
        value = self.keep(key, default)
        if isinstance(value, dict | list) or (value is None and default is REQUIRED):
            self.refuse(key, "it must be one value")
        return value

    def flag(self, key: str, default: bool = False) -> bool:
        return str(self.text(key, default)).lower() in ("true", "yes", "on")

    def number(self, key: str, default: int) -> int:
        if not (text := str(self.text(key, default))).removeprefix("-").isdecimal():
            self.refuse(key, "it must be a number")
        return int(text)

    def choice(self, key: str, choices: Mapping[str, Any], default: Any = REQUIRED) -> Any:
        if (value := self.text(key, default)) not in choices:
            self.refuse(key, f"`{value}` is not one of {', '.join(choices)}")
        return choices[value]

    def change(self, key: str, note: str) -> None:
        """Report an option as changed. This also suits one that was not given, if its default differs from ours."""
        self._known.add(key)
        self.report[self._name(key)] = ("changed", note)

    def drop(self, keys: str, note: str = "Not needed.") -> None:
        for key in keys.split():
            if key in self:
                self.change(key, note)

    def refuse(self, key: str, why: str) -> NoReturn:
        self.report[self._name(key)] = ("refused", f"{why[0].upper()}{why[1:]}.")
        raise ConfigError(f"{self._name(key)}: {why}.")

    def forbid(self, keys: str, why: str = "towpath has nothing like it") -> None:
        for key in keys.split():
            if key in self and str(self._given[key]).lower() not in ("false", "none", "", "[]", "{}"):
                self.refuse(key, why)
            self.keep(key, None)

    def _child(self, given: Any, path: str) -> Options:
        self._children.append(Options(given, path, self.report))
        return self._children[-1]

    def section(self, key: str, *, required: bool = True) -> Options:
        given = self._given[key] if key in self else self.keep(key) if required else {}
        return self._child({} if given is None else given, self._name(key))

    def each(self, key: str) -> list[Options]:
        given = self._given[key] if key in self else []
        if not isinstance(given or [], list):
            self.refuse(key, "it must be a list")
        return [self._child(each, f"{self._name(key)}[{at}]") for at, each in enumerate(given or [], 1)]

    def __iter__(self) -> Iterator[str]:
        return iter(self._given)

    def finish(self) -> None:
        """A misspelt option did nothing before, either. Any other that is unknown may have changed the data."""
        for child in self._children:
            child.finish()
        for key in [str(each) for each in self._given if each not in self._known]:
            if not (meant := difflib.get_close_matches(key, self._known, 1, 0.88)):
                self.refuse(key, "towpath does not know this option. If it does not affect the data, remove it")
            note = f"Passed over, as before: it seems a misspelling of `{meant[0]}`."
            self.report[self._name(key)] = ("refused", note)
