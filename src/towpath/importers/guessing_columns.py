"""Guess a column's type from a sample of its values, and whether the sample's first row names its columns."""

import re
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from towpath.values.arrays import flags, longest, whole
from towpath.values.convert import convert
from towpath.values.names import fold
from towpath.values.types import TYPES, Spelling, decimal

_DAYS = ["%d{0}%m{0}%Y", "%m{0}%d{0}%Y", "%d{0}%m{0}%y", "%m{0}%d{0}%y", "%y{0}%m{0}%d"]
_NAMED_MONTHS = ["%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%y-%b-%d", "%b %d, %Y"]
_FORMATS = [day.format(mark) for day in _DAYS for mark in "/.-"] + _NAMED_MONTHS
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]
_YEAR = re.compile(r"(19|20)\d\d")
_MOMENTS = ("date", "time", "datetime", "timestamp")
_MOST_DECIMALS = 6  # with more, it is a measurement


@dataclass(frozen=True)
class Guess:
    type: str = "string"
    format: str | None = None
    doubt: str = ""


def guess_type(name: str, texts: pa.Array, spelling: Spelling) -> Guess:
    texts = pc.utf8_trim_whitespace(texts.drop_null())
    texts = texts.filter(pc.invert(pc.is_in(texts, pa.array(["", *spelling.null_values])))).unique()

    def fits(type: pa.DataType, format: str | None = None) -> bool:
        return not any(len(convert(each, type, replace(spelling, format=format))[1]) for each in (texts[:3], texts))

    def matching(pattern: str) -> list[bool]:
        return list(flags(pc.match_substring_regex(texts, pattern)))

    if not len(texts):
        return Guess(doubt="the sample has no value")
    if all(matching("(?i)^(true|false|yes|no)$")):
        return Guess("boolean")
    if all(matching(r"^\+?\d+$")) and (any(matching(r"^(0\d|\+)")) or longest(texts) > 15):
        return Guess()  # a code
    if all(matching(r"^(19|20)\d{6}$")) and fits(TYPES["date"]):
        is_named = re.search("(?i)date|day|ymd|日|일", name)
        return Guess("date", doubt="or a code") if is_named else Guess("integer", doubt="or a date")
    if all(matching(r"^[-+]?\d+$")):
        return Guess("integer") if fits(TYPES["integer"]) and not any(matching(r"^[-+]0\d")) else Guess()
    if fits(TYPES["float"]) and all(matching(r"\d")) and not any(matching(r"^[-+]?0\d")):
        if any(matching(r"^\d+[eE]\d+$")) and all(matching(r"^[\deE]+$")):
            return Guess(doubt="a code, or a float with an exponent?")
        return _number(texts, spelling, fits(TYPES["integer"]))
    for type in _MOMENTS:
        if fits(TYPES[type]) and not (type == "date" and any(matching(":"))):
            doubt = "with `timestamp`, an instant in the pipeline's `timezone`" if type == "datetime" else ""
            return Guess(type, doubt=doubt)
    formats = {day + clock: "datetime" if clock else "date" for day in _FORMATS for clock in _CLOCKS}
    if fitting := [each for each, type in formats.items() if all(matching(r"\d.*\d")) and fits(TYPES[type], each)]:
        return _moment(formats[fitting[0]], fitting)
    return Guess("json") if all(matching(r"^[\[{]")) and fits(TYPES["json"]) else Guess()


def _moment(type: str, fitting: list[str]) -> Guess:
    """A year of two digits has two readings even in one format, as 55 may be a birth in 1955."""
    century = " With %y, 69 to 99 are 1969 to 1999, and 00 to 68 are 2000 to 2068." if "%y" in fitting[0] else ""
    if len(fitting) > 1:
        return Guess(doubt=f"a {type}, but is its format {' or '.join(map(repr, fitting))}?{century}")
    if century:
        return Guess(doubt=f"a {type} in the format {fitting[0]!r}, but of which century?{century}")
    return Guess(type, fitting[0])


def _number(texts: pa.Array, spelling: Spelling, is_whole: bool) -> Guess:
    has_marks = spelling != Spelling(null_values=spelling.null_values)
    if has_marks and flags(pc.match_substring_regex(texts, r"^-?\d{1,3}([.,]\d{3})?$")).all():
        return Guess(doubt="a number, but does its mark group thousands or start decimals?")
    if is_whole and not flags(pc.match_substring(texts, spelling.decimal)).any():
        return Guess("integer")
    scale = max(2, longest(pc.replace_substring_regex(texts, f"^[^{spelling.decimal}]*.?", "")))
    for digits in (18, 38):
        if scale <= _MOST_DECIMALS and not len(convert(texts, decimal(digits, scale), spelling)[1]):
            return Guess(f"decimal({digits},{scale})")
    return Guess("float")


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
