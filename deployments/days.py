"""The source of the example pipeline `days`."""

import datetime as dt
from collections.abc import Iterator
from typing import Any

import towpath


@towpath.python_source
def days(run: Any, first: dt.date) -> Iterator[dict[str, object]]:
    """Yield a row for each day that has not been loaded yet, up to the run's date."""
    day = dt.date.fromisoformat(run.state.get("next", first.isoformat()))
    while day <= run.date:
        yield {"day": day, "week": day.isocalendar().week, "is_weekend": day.weekday() >= 5}
        day += dt.timedelta(days=1)
        run.state["next"] = day.isoformat()
