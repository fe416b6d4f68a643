"""The actions of a compiled graph."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from towpath.dataform.scripts import statements
from towpath.errors import ConfigError


def _name(target: Mapping[str, str]) -> str:
    return ".".join(target[key] for key in ("database", "schema", "name") if target.get(key))


@dataclass(eq=False)
class Action:
    kind: str  # table, view, incremental, operation, assertion or declaration
    given: Mapping[str, Any]  # as compiled
    needs: list["Action"] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.target['schema']}.{self.target['name']}"

    @property
    def target(self) -> Mapping[str, str]:
        return dict(self.given["target"])

    @cached_property
    def sql(self) -> str:
        """Return its name as `ref()` and `self()` spell it."""
        return f"`{_name(self.target)}`"

    @cached_property
    def digest(self) -> str:
        """Return a hash that changes when this action, or one that it depends on, is edited."""
        actions, seen = [self], {self}
        for action in actions:  # the list grows as it is read
            actions += [each for each in action.needs if each not in seen]
            seen.update(action.needs)
        return hashlib.sha256("".join(each._own_digest for each in actions).encode()).hexdigest()

    @cached_property
    def _own_digest(self) -> str:
        return hashlib.sha256(repr(self.given).encode()).hexdigest()

    @property
    def file(self) -> str:
        return str(self.given.get("fileName", self))

    @property
    def tags(self) -> list[str]:
        return list(self.given.get("tags", []))

    @property
    def is_runnable(self) -> bool:
        return self.kind != "declaration" and not self.given.get("disabled")

    @property
    def is_model(self) -> bool:
        return self.kind in ("table", "view", "incremental")

    @property
    def options(self) -> Mapping[str, Any]:
        return dict(self.given.get("bigquery", {}))

    @property
    def descriptor(self) -> Mapping[str, Any]:
        return dict(self.given.get("actionDescriptor", {}))

    @property
    def guarded(self) -> "Action | None":
        """Return the model that this assertion checks, if it checks only one."""
        models = [each for each in self.needs if _name(each.target) == _name(self.given.get("parentAction", {}))]
        models = models or (self.needs if len(self.needs) == 1 else [])
        return models[0] if self.kind == "assertion" and models and models[0].is_model else None

    def query(self, *, incremental: bool = False) -> str:
        sql = self.given.get("incrementalQuery" if incremental else "query") or self.given.get("query", "")
        if len(found := statements([sql])) != 1:
            raise ConfigError(f"{self.file}: {self} needs one query, but has {len(found)} statements.")
        where = incremental and self.given.get("where")
        return f"SELECT * FROM ({found[0]}) AS subquery WHERE {where}" if where else found[0]

    def operations(self, when: str, *, incremental: bool = False) -> list[str]:
        """Return the statements to run before or after the query. `when` is Pre or Post."""
        return statements(self.given.get(f"incremental{when}Ops" if incremental else f"{when.lower()}Ops", []))


def actions_of(graph: Mapping[str, Any]) -> list[Action]:
    for kind in ("notebooks", "dataPreparations"):
        for each in graph.get(kind, []):
            if not each.get("disabled"):
                raise ConfigError(f"{each.get('fileName')}: {kind} run only in Google's own service. Disable it.")
    actions = [Action(each.get("type") or each["enumType"].lower(), each) for each in graph.get("tables", [])]
    actions += [
        Action(kind, each) for kind in ("operation", "assertion", "declaration") for each in graph.get(f"{kind}s", [])
    ]
    named = {_name(each.target): each for each in actions}
    for action in actions:
        if action.given.get("jitCode") or action.options.get("storageUri"):
            raise ConfigError(f"{action.file}: just-in-time compilation and Iceberg tables are not supported.")
        needed = dict.fromkeys(map(_name, action.given.get("dependencyTargets", [])))
        action.needs = [named[name] for name in needed if name in named]
    return actions
