"""Read a Google tab's cells as the values that they hold, so that the sheet's locale does not matter."""

import datetime as dt
from collections.abc import Callable, Iterator
from functools import partial

from towpath.connectors.gsheets.api import GoogleApi
from towpath.connectors.gsheets.tabs import DATE_KINDS, CellData, Tab, cells_of
from towpath.formats.cells import Cell, ErrorCell, SheetReader, as_shown, moment_of, rows_of_cells
from towpath.formats.layout import Reading
from towpath.formats.raw import Rows

_ERRORS = {"NULL_VALUE": "#NULL!", "DIVIDE_BY_ZERO": "#DIV/0!", "NAME": "#NAME?", "N_A": "#N/A"}
_LOADING = ErrorCell("Loading..., so its formula has no result yet", "Run again once it has one")
_SERIALS = (-693_593, 2_958_466)  # the years 1 to 9999


class GoogleReader(SheetReader):
    def __init__(self, api: GoogleApi, tab: Tab, reading: Reading) -> None:
        self._api = api
        self._tab = tab
        self._reading = reading

    def stretches(self) -> Iterator[Callable[[], Rows]]:
        cells = (list(map(_cell, row)) for row in cells_of(self._api, self._tab.quoted))
        for rows in rows_of_cells(cells, self._reading):
            yield partial(lambda ready: ready, rows)


def _cell(data: CellData) -> Cell:
    value, format = data.effective_value, data.effective_format.number_format
    if value.error_value and value.error_value.type == "LOADING":
        return _LOADING
    if value.error_value:
        return ErrorCell(_ERRORS.get(value.error_value.type, f"#{value.error_value.type}!"))
    if (number := value.number_value) is None:
        return value.bool_value if value.string_value is None else value.string_value
    if format.type not in DATE_KINDS or not _SERIALS[0] <= number < _SERIALS[1]:
        return as_shown(number, format.pattern) if format.pattern else number
    if "[" in format.pattern and format.type == "TIME" and not 0 <= number < 1:  # a duration
        return dt.timedelta(milliseconds=round(number * 86_400_000))
    return moment_of(number).time() if format.type == "TIME" and 0 <= number < 1 else moment_of(number)
