import datetime as dt
import random
from decimal import Decimal
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest

from towpath.values.convert import convert
from towpath.values.types import Spelling, arrow_type

BAD = object()


def utc(*parts):
    return dt.datetime(*parts, tzinfo=dt.UTC)


def converted(values, type, **spelling):
    array = values if isinstance(values, pa.Array) else pa.array(values, pa.string())
    result, misfits = convert(array, arrow_type(type) if isinstance(type, str) else type, Spelling(**spelling))
    return [BAD if at in misfits else value for at, value in enumerate(result.to_pylist())]


DAY = dt.date(2026, 1, 5)
CASES = [
    ("integer", {}, {"007": 7, " +1 ": 1, "12.0": 12, "−3": -3, "": None, "9223372036854775807": 2**63 - 1}),
    ("integer", {}, dict.fromkeys(["0x1F", "1.5", "1.000", "1,000", "1.2E+11", "9223372036854775808", "-", "１"], BAD)),
    ("integer", {"thousands": ","}, {"1,234,567": 1_234_567, "12,34,567": 1_234_567, "1,23": BAD, "0,123": BAD}),
    ("integer", {"null_values": ("-1", "NA")}, {"-1": None, "NA": None, "1": 1}),
    (
        "decimal(5,2)",
        {},
        {"1.230": Decimal("1.23"), ".5": Decimal("0.5"), "1.5E-1": Decimal("0.15"), "1." + "0" * 60: 1},
    ),
    (
        "decimal(5,2)",
        {},
        dict.fromkeys(["1.234", "1234", ".", "1,5", str(2**128 + 1), "0." + "0" * 50 + "1", "NaN"], BAD),
    ),
    ("decimal(9,2)", {"decimal": ",", "thousands": "."}, {"1.234,5": Decimal("1234.5"), "1.5": BAD, "2": 2}),
    ("decimal(9,2)", {"decimal": ",", "thousands": " "}, {"1\u00a0234,5": Decimal("1234.5")}),
    (
        "float",
        {},
        {"1e3": 1000.0, "-inf": float("-inf"), "1e999": BAD, "1e-999": BAD, "9007199254740993": BAD, "0e5": 0},
    ),
    ("boolean", {}, {"TRUE": True, "no": False, " Y": True, "0": False, "2": BAD}),
    (
        "date",
        {},
        dict.fromkeys(["2026-01-05", "2026/1/5", "2026.01.05", "20260105", "2026年1月5日", "2026-01-05 00:00"], DAY),
    ),
    (
        "date",
        {},
        dict.fromkeys(["2026-02-30", "01/05/2026", "26-01-05", "2026-01-05 10:00", "0000-01-01", "2026-13-01"], BAD),
    ),
    ("date", {"format": "%d %b %y"}, {"5 JAN 26": DAY, "05 January 26": DAY, "31 Apr 26": BAD, "2026-01-05": BAD}),
    ("date", {"format": "%Y%m%d"}, {"20260105": DAY, "2026115": BAD}),
    ("date", {"format": "%Y-%j"}, {"2026-005": DAY, "2026-366": BAD, "2024-366": dt.date(2024, 12, 31)}),
    ("date", {"format": "%F 00"}, {"2026-01-05 00": DAY, "2026-01-05 01": BAD}),
    ("time", {}, {"9:05": dt.time(9, 5), "12:00:01.5 AM": dt.time(0, 0, 1, 500_000), "24:00": BAD, "10:00Z": BAD}),
    (
        "datetime",
        {},
        {"2026-01-05T01:02:03.1234569": dt.datetime(2026, 1, 5, 1, 2, 3, 123_456), "2026-01-05 01:00Z": BAD},
    ),
    ("datetime", {}, {"2026/1/5 1:02 PM": dt.datetime(2026, 1, 5, 13, 2), "2026-01-05 23:59:60": BAD}),
    (
        "timestamp",
        {"timezone": "America/New_York"},
        {
            "2026-01-05 09:00:00": utc(2026, 1, 5, 14),
            "2026-01-05T09:00:00+05:30": utc(2026, 1, 5, 3, 30),
            "2026-01-05 09:00:00 UTC": utc(2026, 1, 5, 9),
            "2040-07-01 12:00:00": utc(2040, 7, 1, 16),
            "2026-03-08 02:30:00": BAD,
            "2026-11-01 01:30:00": BAD,
            "9999-12-31 23:59:59": BAD,
        },
    ),
    ("timestamp", {"format": "%s.%L"}, {"1767571200.250": utc(2026, 1, 5, 0, 0, 0, 250_000), "1767571200250": BAD}),
    ("timestamp", {"format": "%Q"}, {"1767571200250": utc(2026, 1, 5, 0, 0, 0, 250_000)}),
    ("timestamp", {"format": "%d/%b/%Y:%T %z"}, {"05/Jan/2026:09:00:00 -0100": utc(2026, 1, 5, 10)}),
    ("json", {}, {'{"a": 1.50}': '{"a": 1.50}', '"a, ]"': '"a, ]"', "[1,]": BAD, "NaN": BAD, "{": BAD}),
    ("bytes", {"format": "base64"}, {"AP8=": b"\0\xff", "!": BAD}),
    ("bytes", {"format": "hex"}, {"00ff": b"\0\xff", "f": BAD, "zz": BAD}),
]


@pytest.mark.parametrize(("type", "spelling", "expected"), CASES)
def test_text_gives_one_value_alone_or_among_others(type, spelling, expected):
    """A column's other values decide between the quick and the careful way, which must agree."""
    assert converted([*expected, None], type, **spelling) == [*expected.values(), None]
    assert [converted([text], type, **spelling)[0] for text in expected] == list(expected.values())


@pytest.mark.parametrize(
    ("values", "target", "expected"),
    [
        (pa.array([1, 2**53 + 1]), "float", [1.0, BAD]),
        (pa.array([1, 2**31]), pa.int32(), [1, BAD]),
        (pa.array([1e15, 0.5, float("nan")]), "integer", [10**15, BAD, BAD]),
        (pa.array([0.1, 0.123456789]), pa.float32(), [pytest.approx(0.1), BAD]),
        (pa.array([Decimal("1.000"), Decimal("1.500")]), "integer", [1, BAD]),
        (pa.array([Decimal("0E-10")]), "string", ["0.0000000000"]),
        (pa.array([dt.datetime(2026, 1, 5), dt.datetime(2026, 1, 5, 1)]), "date", [DAY, BAD]),
        (pa.array(["2026-01-05 00:00:00", "2026-01-05 00:00:00.5"]), pa.timestamp("s"), [dt.datetime(2026, 1, 5), BAD]),
        (pa.array([b"a", b"\xff"]), "string", ["a", BAD]),
        (pa.array([[1, None]]), "json", ["[1,null]"]),
    ],
)
def test_another_type_takes_only_what_fits_exactly(values, target, expected):
    assert converted(values, target) == expected


@pytest.mark.parametrize("format", ["%d/%m/%Y %I:%M:%S.%f %p", "%Y%m%d%H%M%S%f", "%a, %-d %B %Y %H:%M:%S.%f"])
def test_random_instants_read_back(format):
    chance, zone = random.Random(1), ZoneInfo("Asia/Kolkata")
    instants = [utc(1950, 1, 1) + dt.timedelta(microseconds=chance.randrange(10**16)) for _ in range(2_000)]
    texts = [instant.astimezone(zone).strftime(format) for instant in instants]
    assert converted(texts, "timestamp", format=format, timezone=zone.key) == instants
