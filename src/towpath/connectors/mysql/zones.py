"""A pipeline's time zone as a MySQL connection's."""

import datetime as dt
from zoneinfo import ZoneInfo

from towpath.errors import DataError

UNKNOWN_ZONE = 1298  # the server's error


def fixed_offset(timezone: str) -> str | None:
    """Return the zone's offset, if that has been the same since 1990. Many servers know no zone by name."""
    now = dt.datetime.now(ZoneInfo(timezone))
    offsets = {(now - dt.timedelta(days)).isoformat()[-6:] for days in range(0, (now.year - 1989) * 365, 30)}
    return offsets.pop() if len(offsets) == 1 else None


def unknown_zone(timezone: str) -> DataError:
    return DataError(f"MySQL does not know the zone {timezone}. Load its time zone tables, or set `timezone: UTC`.")
