"""Lengths of time, such as 10m."""

import datetime as dt
import re
from typing import Annotated

from towpath.config.base import checked_by

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


def span(text: str) -> dt.timedelta:
    if not (found := re.fullmatch(r"(\d{1,5}) ?([smhd])", text)):
        raise ValueError(f"`{text}` is refused: write a length of time such as 30s, 10m, 2h or 1d")
    return dt.timedelta(**{_UNITS[found[2]]: int(found[1])})


Span = Annotated[str, checked_by(span)]
