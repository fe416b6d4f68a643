"""A column's type, from a sample of its texts."""

import re
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from towpath.values.arrays import flags, longest
from towpath.values.convert import convert
from towpath.values.types import TYPES, Spelling, decimal

_DAYS = ["%d{0}%m{0}%Y", "%m{0}%d{0}%Y", "%d{0}%m{0}%y", "%m{0}%d{0}%y"]
_FORMATS = [day.format(mark) for day in _DAYS for mark in "/.-"] + ["%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y"]
_CLOCKS = {
    "": "date",
    " %H:%M": "datetime",
    " %H:%M:%S": "datetime",
    " %I:%M %p": "datetime",
    " %I:%M:%S %p": "datetime",
}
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
        return Guess("integer")
    if fits(TYPES["float"]) and all(matching(r"\d")) and not any(matching(r"^0\d")):
        return _number(texts, spelling, fits(TYPES["integer"]))
    for type in ("date", "time", "datetime", "timestamp"):
        if fits(TYPES[type]) and not (type == "date" and any(matching(":"))):
            return Guess(type, doubt="with `timestamp`, an instant in the pipeline's `timezone`" * (type == "datetime"))
    formats = {day + clock: type for day in _FORMATS for clock, type in _CLOCKS.items()}
    if fitting := [each for each, type in formats.items() if all(matching(r"\d.*\d")) and fits(TYPES[type], each)]:
        if len(fitting) > 1:
            return Guess(doubt=f"a {formats[fitting[0]]}, but is its format {' or '.join(map(repr, fitting[:2]))}?")
        return Guess(formats[fitting[0]], fitting[0])
    return Guess("json") if all(matching(r"^[\[{]")) and fits(TYPES["json"]) else Guess()


def _number(texts: pa.Array, spelling: Spelling, is_whole: bool) -> Guess:
    if (
        spelling != Spelling(null_values=spelling.null_values)
        and flags(pc.match_substring_regex(texts, r"^-?\d{1,3}([.,]\d{3})?$")).all()
    ):
        return Guess(doubt="a number, but does its mark group thousands or start decimals?")
    if is_whole and not flags(pc.match_substring(texts, spelling.decimal)).any():
        return Guess("integer")
    scale = max(2, longest(pc.replace_substring_regex(texts, f"^[^{spelling.decimal}]*.?", "")))
    if scale > _MOST_DECIMALS or len(convert(texts, decimal(18, scale), spelling)[1]):
        return Guess("float")
    return Guess(f"decimal(18,{scale})")
