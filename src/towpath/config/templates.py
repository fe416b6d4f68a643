"""`{date}` and other placeholders in paths and names."""

import datetime as dt
import re
from collections.abc import Collection, Mapping

_PLACEHOLDER = re.compile(r"(?<!\$)\{(?:date(?::([^{}]+))?|(\w+))\}")


def placeholders(template: str) -> set[str]:
    return {found[2] or "date" for found in _PLACEHOLDER.finditer(template)}


def filled(template: str, date: dt.date, values: Mapping[str, str] = {}) -> str:
    """Fill in the placeholders, in one pass so that a value is never taken for one."""
    return _PLACEHOLDER.sub(
        lambda found: values[found[2]] if found[2] else date.strftime(found[1] or "%Y-%m-%d"), template
    )


def dated(text: str, date: dt.date) -> str:
    """Fill in `{date}`, and leave other braces as they are."""
    return filled(text, date, {name: f"{{{name}}}" for name in placeholders(text)})


def only_known(template: str, names: Collection[str] = ()) -> str:
    """Refuse any other placeholder, which would otherwise be taken literally and match nothing."""
    rest = _PLACEHOLDER.sub(lambda found: found[0] if found[2] and found[2] not in names else "", template)
    if stray := re.search(r"\$?\{[^}]*\}?", rest):
        known = " or ".join(f"{{{name}}}" for name in [*names, "date", "date:%Y%m%d"])
        raise ValueError(f"`{stray[0]}` is not known here; use {known}")
    return template


def like_pattern(template: str, values: Mapping[str, str]) -> str:
    """Return a LIKE pattern, with a wildcard for the date and for each placeholder that has no value."""
    return _PLACEHOLDER.sub(lambda found: values.get(found[2], "%"), template)
