"""Compile date and time formats to regular expressions over a value's shape: its bytes, with every digit a 0."""

import re
from functools import cache

MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905

_ZONE = r"(?P<zone>Z|UTC|GMT|(?:UTC|GMT)?(?P<west>[+-])(?P<zone_hour>00)(?::?(?P<zone_minute>00))?)"
_HALF = "(?P<half>[AP]M|午前|午後|오전|오후)"
_CLOCK = (
    rf"(?P<hour>00?)(?::|時)(?P<minute>00)(?:分)?(?::?(?P<second>00)(?:[.,](?P<fraction>0+))?(?:秒)?)?(?: ?{_HALF})?"
    rf"(?: ?{_ZONE})?"
)
_USUAL_DAY = r"(?P<year>0000)(?:[-/.]|年|년) ?(?P<month>00?)(?:[-/.]|月|월) ?(?P<day>00?)(?:日|일|\.)?"
_PACKED = r"(?P<year>0000)(?P<month>00)(?P<day>00)(?:[T ]?(?P<hour>00)(?P<minute>00)(?P<second>00)"

_SHORTHANDS = {"F": "%Y-%m-%d", "T": "%H:%M:%S", "R": "%H:%M", "D": "%m/%d/%y"}
_NUMBERS = {
    **dict.fromkeys("de", ("day", 2)),
    **dict.fromkeys("HkIl", ("hour", 2)),
    "m": ("month", 2),
    "j": ("day_of_year", 3),
    "M": ("minute", 2),
    "S": ("second", 2),
}
_OTHERS = {
    "Y": "(?P<year>0000)",
    "y": "(?P<short_year>00)",
    "s": "(?P<before_epoch>-)?(?P<epoch>0{1,12})",
    "Q": "(?P<before_epoch>-)?(?P<epoch>0{1,12})(?P<fraction>000)",
    "%": "%",
    **dict.fromkeys("fLN", "(?P<fraction>0+)"),
    **dict.fromkeys("zZ", _ZONE),
    **dict.fromkeys("pP", _HALF),
    **dict.fromkeys("bBh", f"(?P<month_name>{'|'.join(f'{m[:3]}(?:{m[3:]})?' for m in MONTHS)}|sept)"),
    **dict.fromkeys("aA", "(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*"),
}


def _compiled(pattern: str) -> re.Pattern[bytes]:
    return re.compile(pattern.encode(), re.IGNORECASE)


USUAL_TIMES = (_compiled(_CLOCK),)
USUAL_DATES = (
    _compiled(rf"{_USUAL_DAY}(?:(?:T| +){_CLOCK})?"),
    _compiled(rf"{_PACKED}(?:\.(?P<fraction>0+))?{_ZONE}?)?"),
)


@cache
def pattern_for(format: str) -> re.Pattern[bytes]:
    """Compile a strftime format. Raise ValueError if it cannot be read exactly."""
    spelt = re.sub("%(.)", lambda found: _SHORTHANDS.get(found[1], found[0]), format)
    tokens = re.findall(r"%[-_:0-9]*.?|[0-9]|\s+|.", spelt, re.DOTALL)
    numeric = [re.fullmatch(r"%[-_0-9]*[YymdejHkIlMSfLNsQ]|[0-9]", token) is not None for token in tokens]
    pieces = []
    for at, token in enumerate(tokens):
        letter = token[-1]
        if token[0] != "%":
            digit = f"(?P<is_{token}_{at}>0)"
            pieces.append(digit if numeric[at] else r"\s+" if token.isspace() else re.escape(token))
        elif letter in _NUMBERS:
            name, width = _NUMBERS[letter]
            # With no separator beside it, only its width says where a number ends.
            packed = sum(numeric[max(at - 1, 0) : at + 2]) > 1
            pieces.append(f"(?P<{name}>0{{{width}}})" if packed else f" ?(?P<{name}>0{{1,{width}}})")
        elif letter in _OTHERS and len(token) > 1:
            pieces.append(_OTHERS[letter])
        else:
            known = " ".join(f"%{letter}" for letter in sorted([*_NUMBERS, *_OTHERS, *_SHORTHANDS]))
            raise ValueError(f"`{token}` is not known; a format can use {known}")
    try:
        pattern = _compiled("".join(pieces))
    except re.error:
        raise ValueError(f"`{format}` gives one part of the date or time twice") from None
    if re.search("%-?[Il]", spelt) and "half" not in pattern.groupindex:
        raise ValueError(f"`{format}` has a 12-hour clock without %p; the 24-hour clock is %H")
    return pattern


def check_format(format: str, type_name: str) -> None:
    """Refuse a format that would leave a value of this type to guesswork."""
    parts = pattern_for(format).groupindex.keys()
    if "epoch" in parts:
        if type_name != "timestamp":
            raise ValueError(f"`{format}` counts from 1970, which gives an instant: use `type: timestamp`")
    elif type_name == "time":
        if "hour" not in parts:
            raise ValueError(f"`{format}` has no hour (%H)")
    elif not (parts & {"year", "short_year"} and parts & {"month", "month_name", "day_of_year"}):
        raise ValueError(f"`{format}` needs a year (%Y) and a month (%m; %M is the minute)")
