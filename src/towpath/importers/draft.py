"""A pipeline that is being put together."""

from dataclasses import dataclass, field
from typing import Any

from towpath.importers.blocks import Blocks


@dataclass
class Draft:
    blocks: Blocks
    keys: dict[str, Any] = field(default_factory=dict)
    filters: list[dict[str, Any]] = field(default_factory=list)
    types: dict[str, str] | None = None  # of the columns after the filters so far, where the source declares them
    cursor_columns: list[str] = field(default_factory=list)

    def type_of(self, name: str) -> str | None:
        return (self.types or {}).get(name)

    def add(self, name: str, sql: str, type: str | None) -> None:
        self.filters.append({"add": {name: sql}})
        if self.types is not None:
            self.types[name] = type or ""

    def select(self, names: list[str]) -> None:
        self.filters.append({"select": names})
        self.types = self.types and {name: self.types.get(name, "") for name in names}

    def drop(self, names: list[str]) -> None:
        if names:
            self.filters.append({"drop": names})
        self.types = self.types and {name: type for name, type in self.types.items() if name not in names}

    def rename(self, names: dict[str, str]) -> None:
        if names:
            self.filters.append({"rename": names})
        self.types = self.types and {names.get(name, name): type for name, type in self.types.items()}
        self.cursor_columns = [names.get(name, name) for name in self.cursor_columns]
