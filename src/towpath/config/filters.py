"""The `filters` of a pipeline, and what they do to its list of columns."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Self

from pydantic import Field, model_validator

from towpath.config.base import BlockName, Model, Name, Names, Sql
from towpath.errors import nearest
from towpath.values.names import fold, repeated
from towpath.values.sql import Expression


class Hash(Model):
    """Replace values by their keyed hash (HMAC-SHA256, in hexadecimal)."""

    columns: Names
    """The columns to hash."""
    key: BlockName
    """A `secret` block that holds the key."""


class Filter(Model):
    """One step; give exactly one of its keys."""

    select: Names | None = None
    """Keep these columns, in this order."""
    drop: Names | None = None
    """Leave these columns out."""
    rename: dict[Name, Name] | None = None
    """Old names and their new ones."""
    where: Sql | None = None
    """Keep the rows for which this SQL condition is true."""
    add: dict[Name, Sql] | None = None
    """New or replaced columns, each with its SQL expression."""
    hash: Hash | None = None
    """Replace values by their keyed hash."""
    python: Annotated[str, Field(pattern=r"^[\w.]+:\w+$")] | None = None
    """`module:function`, marked with `@towpath.python_filter`, from and to a pandas DataFrame."""

    @model_validator(mode="after")
    def _one_step(self) -> Self:
        if sum(bool(value) for _, value in self) != 1:
            raise ValueError(f"a filter is exactly one of {', '.join(type(self).model_fields)}, and not empty")
        return self

    def columns_after(self, names: Sequence[str]) -> list[str]:
        """Return the columns after this step. Raise ValueError if it names a column that is not there."""
        known = {fold(name): name for name in names}

        def existing(wanted: Iterable[str]) -> list[str]:
            for name in wanted:
                if fold(name) not in known:
                    raise ValueError(
                        f"a filter names `{name}`, which is no column at that step. {nearest(name, names)}"
                    )
            return [known[fold(name)] for name in wanted]

        existing(self.hash.columns if self.hash else Expression(self.where).columns if self.where else [])
        for name, sql in (self.add or {}).items():
            existing(Expression(sql).columns)
            known.setdefault(fold(name), name)
        dropped = existing(self.drop or [])
        renamed = dict(zip(existing(self.rename), self.rename.values(), strict=True)) if self.rename else {}
        after = existing(self.select or []) or [renamed.get(n, n) for n in known.values() if n not in dropped]
        if twice := repeated(after):
            raise ValueError(f"a filter leaves two columns named `{twice[0]}`")
        if not after:
            raise ValueError("a filter leaves no column")
        return after


def columns_after(filters: Sequence[Filter], names: Sequence[str]) -> list[str] | None:
    """Return the columns that come out of the filters, or None if only running a Python step can tell."""
    for step in filters:
        if step.python:
            return None
        names = step.columns_after(names)
    return list(names)


def surviving(filters: Sequence[Filter], names: Sequence[str]) -> set[str]:
    """Return the columns whose values reach the destination unchanged. Only these may be kept with a reject."""
    origin: dict[str, str | None] = {name: name for name in names}
    for step in filters:
        if step.python:
            return set()
        after = step.columns_after(list(origin))
        if step.rename:
            origin = dict(zip(after, origin.values(), strict=True))
        changed = {fold(name) for name in (step.hash.columns if step.hash else step.add or [])}
        origin = {name: None if fold(name) in changed else origin[name] for name in after}
    return {name for name in origin.values() if name}


def leading_projection(filters: Sequence[Filter]) -> int:
    """Count the first steps that only choose columns. The parser does those, by not reading the rest."""
    return next((at for at, step in enumerate(filters) if not (step.select or step.drop)), len(filters))


def examines(filters: Sequence[Filter], name: str) -> bool:
    """Whether some step looks at the values of the column that comes in under this name."""
    for step in filters:
        texts = filter(None, [step.where, *(step.add or {}).values()])
        read = [column for text in texts for column in Expression(text).columns]
        if step.python or fold(name) in map(fold, step.hash.columns if step.hash else read):
            return True
        name = next((new for old, new in (step.rename or {}).items() if fold(old) == fold(name)), name)
    return False
