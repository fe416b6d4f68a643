"""`{date}` in paths and table names."""

import datetime as dt
import re

_DATE = re.compile(r"\{date(?::([^{}]+))?\}")


def has_date(template: str) -> bool:
    return _DATE.search(template) is not None


def with_date(template: str, date: dt.date) -> str:
    return _DATE.sub(lambda found: date.strftime(found[1] or "%Y-%m-%d"), template)


def only_date(template: str) -> str:
    """Refuse any other placeholder, which would otherwise be taken literally and match nothing."""
    if stray := re.search(r"\$?\{[^}]*\}?", _DATE.sub("", template)):
        raise ValueError(f"`{stray[0]}` is not known here; use {{date}} or {{date:%Y%m%d}}")
    return template
