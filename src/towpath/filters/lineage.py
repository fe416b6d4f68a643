"""Following one column through a pipeline's filters, forwards or backwards. Names are compared folded."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from towpath.config.filters import Filter
from towpath.values.names import fold
from towpath.values.sql import Expression


@dataclass(frozen=True)
class Fate:
    """What the filters make of a column that comes in."""

    name: str | None  # None if it is dropped
    is_hashed: bool


@dataclass(frozen=True)
class Derivation:
    """How the filters make a column that comes out."""

    inputs: frozenset[str]  # the source's columns that it is made from
    steps: tuple[tuple[str, str], ...]  # each `add` with its SQL and each `hash` with its key's block, last first
    python: Mapping[str, frozenset[str]]  # the columns that it needs from each Python filter

    @property
    def ends_in_hash(self) -> bool:
        return bool(self.steps) and self.steps[0][0] == "hash"


def fate_of(name: str, filters: Sequence[Filter], removed: Mapping[str, Collection[str]]) -> Fate:
    """`removed` are the columns that each Python filter has been seen to leave out."""
    name, is_dropped, is_hashed = fold(name), False, False
    for step in filters:
        renamed = {fold(old): fold(new) for old, new in (step.rename or {}).items()}
        if is_dropped:
            is_dropped = name not in (*renamed.values(), *map(fold, step.add or ()))
        elif step.select:
            is_dropped = name not in map(fold, step.select)
        elif step.hash:
            is_hashed |= name in map(fold, step.hash.columns)
        else:
            is_dropped = name in map(fold, removed.get(step.python, ()) if step.python else step.drop or ())
            name = renamed.get(name, name)
    return Fate(None if is_dropped else name, is_hashed)


def derivation_of(name: str, filters: Sequence[Filter]) -> Derivation:
    names = {fold(name)}
    steps: list[tuple[str, str]] = []
    python: dict[str, frozenset[str]] = {}
    for step in reversed(filters):
        former = {fold(new): fold(old) for old, new in (step.rename or {}).items()}
        names = {former.get(each, each) for each in names}
        for added, sql in reversed((step.add or {}).items()):
            if fold(added) in names:
                names = (names - {fold(added)}) | set(map(fold, Expression(sql).columns))
                steps.append(("add", " ".join(sql.split())))
        if step.hash and names.intersection(map(fold, step.hash.columns)):
            steps.append(("hash", step.hash.key))
        if step.python:
            python[step.python] = frozenset(names)
    return Derivation(frozenset(names), tuple(steps), python)
