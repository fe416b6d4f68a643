"""Parse dates and times. A value that names no real moment becomes NULL, for the caller to report.

A column has few shapes (`0000/00/00 0:00`), so each shape is matched once, and numpy then reads the digits
of all its rows. Arrow's strptime is no use here: it rolls 30 February over and has no fractions.
"""

import datetime as dt
import re
from collections.abc import Mapping, Sequence
from functools import cache
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from towpath.values.arrays import Numbers, flags, only, text_bytes
from towpath.values.strftime import MONTHS, USUAL_DATES, USUAL_TIMES, pattern_for
from towpath.values.types import Spelling

SECOND = 1_000_000
DAY = 86_400 * SECOND
FIRST_DAY, LAST_DAY = -719_162, 2_932_896  # years 1 to 9999, in days from 1970
_YEAR_2037 = 24_472 * DAY
_WORDS = {"month_name", "half", "zone", "west", "before_epoch"}
_SHAPE = bytes.maketrans(b"123456789", b"0" * 9)


def cast_iso_moments(text: pa.Array, target: pa.DataType, spelling: Spelling) -> pa.Array | None:
    """Use Arrow's own strict cast on a column that is all in ISO form. Return None if it cannot be used."""
    if spelling.format not in (None, "%Y-%m-%d", "%Y-%m-%d %H:%M:%S") or pa.types.is_time(target):
        return None
    sample = text.drop_null()[0].as_py()
    if pa.types.is_date(target) or (target.tz and re.search(r":.*[Z+-]", sample)):
        values = text.cast(target)
    else:
        values = text.cast(pa.timestamp("us"))
    if pc.min(values).cast(pa.date32()).value < FIRST_DAY:
        return None
    if values.type == target:
        return values
    placed = in_zone(values, spelling.timezone)
    return placed if placed.null_count == values.null_count else None


def in_zone(local: pa.Array, timezone: str) -> pa.Array:
    """Convert local times to instants. A time that a change of clocks skips or repeats becomes NULL."""
    instant = pa.timestamp("us", "UTC")
    if timezone == "UTC":
        return local.cast(instant)
    first, last = (
        pc.assume_timezone(local, timezone, ambiguous=choice, nonexistent=choice).cast(instant)
        for choice in ("earliest", "latest")
    )
    placed = only(first, pc.equal(first, last))
    # Arrow's zone tables have no daylight saving after 2037.
    if (far := flags(pc.greater(local.cast(pa.int64()), _YEAR_2037))).any():
        distinct = local.filter(far).dictionary_encode()
        micros = pa.array([_instant(time, timezone) for time in distinct.dictionary.to_pylist()], pa.int64())
        placed = pc.replace_with_mask(placed, far, micros.cast(instant).take(distinct.indices))
    return placed


def _instant(local: dt.datetime, timezone: str) -> int | None:
    first, last = (local.replace(tzinfo=ZoneInfo(timezone), fold=fold) for fold in (0, 1))
    since = first - dt.datetime.fromtimestamp(0, dt.UTC)
    micros = since // dt.timedelta(microseconds=1)
    return micros if first.utcoffset() == last.utcoffset() and micros < (LAST_DAY + 1) * DAY else None


def parse_moments(text: pa.Array, target: pa.DataType, spelling: Spelling) -> pa.Array:
    usual = USUAL_TIMES if pa.types.is_time(target) else USUAL_DATES
    own = (pattern_for(spelling.format),) if spelling.format else ()
    micros, valid, zoned = _read(text, own + usual[:1] if own and spelling.from_cells else own or usual, target)
    if pa.types.is_time(target):
        return pa.array(micros % DAY, target, mask=~valid | zoned)
    valid &= (micros >= FIRST_DAY * DAY) & (micros < (LAST_DAY + 1) * DAY)
    if pa.types.is_date(target):
        return pa.array((micros // DAY).astype(np.int32), target, mask=~valid | (micros % DAY != 0))
    local = pa.array(micros, pa.timestamp("us"), mask=~valid | zoned)
    if not target.tz:
        return local
    return pc.if_else(zoned, pa.array(micros, target, mask=~valid), in_zone(local, spelling.timezone))


def _read(text: pa.Array, patterns: Sequence[re.Pattern[bytes]], target: pa.DataType) -> tuple[Numbers, ...]:
    """Return each value in microseconds from 1970, whether it is valid, and whether it gave its own zone."""
    data, offsets = text_bytes(text.fill_null(""))
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data.tobytes().translate(_SHAPE))]
    shapes = pa.Array.from_buffers(pa.binary(), len(text), buffers).dictionary_encode()
    codes = shapes.indices.to_numpy()
    micros, valid, zoned = np.zeros(len(text), np.int64), np.zeros(len(text), bool), np.zeros(len(text), bool)
    for code, shape in enumerate(shapes.dictionary.to_pylist()):
        found = next(filter(None, (pattern.fullmatch(shape) for pattern in patterns)), None)
        if not found:
            continue
        rows = np.flatnonzero(codes == code)
        words = {name: word.decode().lower() for name, word in found.groupdict().items() if word and name in _WORDS}
        digits = np.lib.stride_tricks.sliding_window_view(data, len(shape))[offsets[rows]] - ord("0")
        numbers = {
            name: _number(digits, name, *found.span(name))
            for name, group in found.groupdict().items()
            if group and name not in _WORDS
        }
        micros[rows], valid[rows] = _compose(numbers, words)
        zoned[rows] = "zone" in words or "epoch" in numbers
        if "zone_hour" in numbers:
            hours, minutes = numbers["zone_hour"], numbers.get("zone_minute", 0)
            valid[rows] &= (hours < 24) & (minutes < 60)
            if pa.types.is_timestamp(target):
                micros[rows] += (hours * 60 + minutes) * (60 * SECOND) * (1 if words["west"] == "-" else -1)
    return micros, valid, zoned


def _number(digits: Numbers, name: str, start: int, end: int) -> Numbers:
    if name == "fraction":
        end = min(end, start + 6)
    value = digits[:, start].astype(np.int64)
    for at in range(start + 1, end):
        value *= 10
        value += digits[:, at]
    return value * 10 ** (6 - (end - start)) if name == "fraction" else value


@cache
def _month_starts() -> Numbers:
    return np.arange("0000-01", "10001-02", dtype="datetime64[M]").astype("datetime64[D]").astype(np.int64)


def _compose(numbers: Mapping[str, Numbers], words: Mapping[str, str]) -> tuple[Numbers, Numbers]:
    def part(name: str, default: int = 0) -> Numbers:
        return numbers.get(name, np.array(default))

    valid = np.array(True)
    for name, value in numbers.items():
        if name.startswith("is_"):  # a digit that the format spells out
            valid = valid & (value == int(name[3]))
    if "epoch" in numbers:
        return (part("epoch") * SECOND + part("fraction")) * (-1 if "before_epoch" in words else 1), valid

    year, month, hour = part("year", 1970), part("month", 1), part("hour")
    if "short_year" in numbers:
        year = part("short_year") + np.where(part("short_year") < 69, 2000, 1900)
    if "month_name" in words:
        month = np.array([name[:3] for name in MONTHS].index(words["month_name"][:3]) + 1)
    if "half" in words:
        valid = valid & (hour <= 12)
        hour = hour % 12 + (12 if words["half"] in ("pm", "午後", "오후") else 0)
    day, months_spanned = (part("day_of_year"), 12) if "day_of_year" in numbers else (part("day", 1), 1)
    index = year * 12 + np.clip(month, 1, 12) - 1
    days = _month_starts()[index] + day - 1
    valid = valid & (month >= 1) & (month <= 12) & (day >= 1) & (days < _month_starts()[index + months_spanned])
    valid = valid & (hour < 24) & (part("minute") < 60) & (part("second") < 60)
    return days * DAY + ((hour * 60 + part("minute")) * 60 + part("second")) * SECOND + part("fraction"), valid


def beyond_calendar(values: pa.Array) -> Numbers:
    """Return the positions of dates outside the years 1 to 9999, which is how infinity arrives."""
    if values.type == pa.time64("us"):  # 24:00
        return np.flatnonzero(values.view(pa.int64()).fill_null(0).to_numpy() >= DAY)
    if not (pa.types.is_date(values.type) or pa.types.is_timestamp(values.type)):
        return np.empty(0, np.int64)
    ticks, day = (values.view(pa.int32()), 1) if pa.types.is_date(values.type) else (values.view(pa.int64()), DAY)
    numbers = ticks.fill_null(0).to_numpy()
    return np.flatnonzero((numbers < FIRST_DAY * day) | (numbers >= (LAST_DAY + 1) * day))
