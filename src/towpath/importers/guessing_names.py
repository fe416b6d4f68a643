"""Guess whether a sample's first row names its columns."""

import re

import pyarrow as pa

from towpath.importers.guessing_types import Guess, guess_type
from towpath.values.arrays import whole
from towpath.values.names import fold
from towpath.values.types import Spelling

_YEAR = re.compile(r"(19|20)\d\d")
_MOMENTS = ("date", "datetime", "timestamp", "time")


def are_names(first: list[str], below: pa.Table, spelling: Spelling) -> bool | None:
    """Return False if the first cells have the types of those below them, True if not, and None if unsure."""
    typed = [
        (cell, column, guess)
        for cell, column in zip(first, map(whole, below.columns), strict=True)
        if cell not in ("", *spelling.null_values) and (guess := guess_type("", column, spelling)).type != "string"
    ]
    if any(_is_of_another_kind(cell, guess, spelling) for cell, _, guess in typed):
        return True
    # Years above numbers that are not years may be the names of a report's columns.
    return None if all(_YEAR.fullmatch(cell) and not _are_years(column) for cell, column, _ in typed) else False


def _is_of_another_kind(cell: str, below: Guess, spelling: Spelling) -> bool:
    own = guess_type("", pa.array([cell]), spelling)
    is_moment = own.type in _MOMENTS or own.doubt.startswith("a date")
    return (own == Guess() and not cell.isdecimal()) or (is_moment and below.type not in _MOMENTS)


def _are_years(column: pa.Array) -> bool:
    return all(_YEAR.fullmatch(text.strip()) for text in column.drop_null().to_pylist())


def distinct(names: list[str]) -> list[str]:
    """Add a number to each name that repeats an earlier one, and make up a name for each that is empty."""
    given, chosen = set(map(fold, names)), dict[str, str]()
    for position, name in enumerate(names, 1):
        stem = candidate = name or f"column_{position}"
        number = 1
        while fold(candidate) in chosen or (candidate != name and fold(candidate) in given):
            number += 1
            candidate = f"{stem}_{number}"
        chosen[fold(candidate)] = candidate
    return list(chosen.values())
