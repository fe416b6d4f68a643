"""Reading only the rows that are near or past a cursor."""

import datetime as dt
import math
import zlib
from contextlib import suppress
from decimal import Decimal
from zoneinfo import ZoneInfo

import pyarrow as pa

from towpath.config.spans import span
from towpath.errors import DataError, nearest
from towpath.sources.base import Bound, Snapshot
from towpath.sources.rows import parts_of
from towpath.values.names import fold
from towpath.values.types import is_number, type_name


def past_cursor(
    snapshot: Snapshot, sql: str, label: str, name: str, look_back: str | None, saved: str
) -> tuple[str, str]:
    """The narrowed query, and the cursor to save with its rows."""
    columns = snapshot.columns(sql, label)
    if not (found := next((each for each in columns if fold(each.name) == fold(name)), None)):
        raise DataError(f"`source.cursor` names `{name}`, which {label} lacks. {nearest(name, columns.names)}")
    kind, column, rows = _kind(found, label), snapshot.quote(found.name), snapshot.nested(sql)
    # With other columns, the rows behind the cursor must be read again too.
    mark = f"{kind}:{zlib.crc32(repr(sorted(columns.names)).encode())} "
    last = _parsed(saved.removeprefix(mark), kind) if saved.startswith(mark) else None
    start = _earlier(last, look_back, kind, name)
    since = [f"{column} >= {snapshot.literal(start)}"] if start is not None else []
    # A row that is dated in the future would hide all that comes before then.
    now = dt.datetime.now(ZoneInfo(snapshot.timezone))
    present = {"timestamp": now.astimezone(dt.UTC), "datetime": now.replace(tzinfo=None), "date": now.date()}.get(kind)
    until = [f"{column} <= {snapshot.literal(present)}"] if present else []
    highest = f"SELECT MAX({column}) AS highest FROM {rows} WHERE {' AND '.join(since + until) or '1 = 1'}"
    (part,) = parts_of(snapshot.read(highest, label), label)
    top = _parsed(str(part.rows[0][0].as_py()), kind)
    known = [each for each in (last, top) if each is not None]
    cursor = f"{mark}{max(known)}" if known else ""
    return f"SELECT * FROM {rows} WHERE {since[0]} OR {column} IS NULL" if since else sql, cursor


def _kind(column: pa.Field, label: str) -> str:
    kinds, type = pa.types, column.type
    if is_number(type):
        return "number"
    if not (kinds.is_date(type) or kinds.is_timestamp(type)):
        raise DataError(
            f"`source.cursor` must be a date, a time or a number, but `{column.name}` of {label} is {type_name(type)}. "
            "Cast it in `source.query`."
        )
    return "date" if kinds.is_date(type) else "timestamp" if type.tz else "datetime"


def _parsed(text: str, kind: str) -> Bound | None:
    if text == "None":
        return None
    if kind == "number":
        return Decimal(text) if Decimal(text).is_finite() else None
    return (dt.date if kind == "date" else dt.datetime).fromisoformat(text)


def _earlier(last: Bound | None, look_back: str | None, kind: str, name: str) -> Bound | None:
    if look_back and look_back.isdecimal() != (kind == "number"):
        example = "1000" if kind == "number" else "1h"
        raise DataError(f"`source.look_back` must be such as {example}, since the cursor `{name}` is a {kind}.")
    if not isinstance(last, dt.date):
        return None if last is None else last - int(look_back or 1_000)
    back = span(look_back or "1h")
    with suppress(OverflowError):  # before the year 1
        return last - (dt.timedelta(math.ceil(back / dt.timedelta(1))) if kind == "date" else back)
    return None
