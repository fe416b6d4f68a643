"""Which table a key reaches."""

import datetime as dt
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from towpath.config.destinations import table_name
from towpath.config.route_files import Route
from towpath.config.templates import filled, placeholders
from towpath.errors import DataError

_SYSTEM_SCHEMAS = ("pg_", "information_schema.")


@dataclass(frozen=True)
class RouteMatch:
    route: int  # counted from 0
    table: str
    groups: tuple[tuple[str, str], ...]  # those that the table's name uses


class Router:
    def __init__(self, routes: Sequence[Route]) -> None:
        self._routes = routes
        self._patterns = [re.compile(route.match) for route in routes]
        self._used = [sorted(placeholders(route.destination.table)) for route in routes]
        self._match = cache(self._new_match)

    def match(self, key: str) -> RouteMatch:
        for at, pattern in enumerate(self._patterns):
            if found := pattern.search(key):
                try:
                    return self._match(at, tuple((name, found[name] or "") for name in self._used[at]))
                except ValueError as error:
                    raise DataError(f"{key} matches route {at + 1}, but {error}. Rename or remove it.") from None
        raise DataError(f"{key} matches no route. Add a route, narrow `source.path`, or remove it.")

    def _new_match(self, route: int, groups: tuple[tuple[str, str], ...]) -> RouteMatch:
        for name, text in groups:
            if not re.fullmatch(r"[\w-]{1,127}", text):
                raise ValueError(f"its `{name}` is not a plain name, of letters, digits, _ and -")
        table = table_name(filled(self._routes[route].destination.table, dt.date.min, dict(groups)))
        if table.lower().startswith(_SYSTEM_SCHEMAS):
            raise ValueError(f"{table} is the database's own")
        return RouteMatch(route, table, groups)
