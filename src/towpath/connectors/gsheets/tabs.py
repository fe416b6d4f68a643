"""Decode Google's replies about a spreadsheet's tabs and cells. They leave out whatever is zero or empty."""

from typing import Any

import msgspec

from towpath.connectors.gsheets.api import GoogleApi
from towpath.values.names import fold

DATE_KINDS = ("DATE", "TIME", "DATE_TIME")


class _Reply(msgspec.Struct, rename="camel", frozen=True, gc=False):
    pass


class Size(_Reply, frozen=True):
    row_count: int = 0
    column_count: int = 0


class Tab(_Reply, frozen=True):
    title: str = ""
    sheet_id: int = 0
    grid_properties: Size = Size()
    filter: dict[str, Any] | None = None

    @property
    def quoted(self) -> str:
        return "'" + self.title.replace("'", "''") + "'"


class NumberFormat(_Reply, frozen=True):
    type: str = ""
    pattern: str = ""


class Format(_Reply, frozen=True):
    number_format: NumberFormat = NumberFormat()


class Error(_Reply, frozen=True):
    type: str = "ERROR"


class Value(_Reply, frozen=True):
    number_value: float | None = None
    string_value: str | None = None
    bool_value: bool | None = None
    error_value: Error | None = None


class CellData(_Reply, frozen=True):
    effective_value: Value = Value()
    effective_format: Format = Format()


class _Row(_Reply, frozen=True):
    values: tuple[CellData, ...] = ()


class _Data(_Reply, frozen=True):
    row_data: tuple[_Row, ...] = ()


class _Sheet(_Reply, frozen=True):
    properties: Tab = Tab()
    basic_filter: dict[str, Any] | None = None
    data: tuple[_Data, ...] = ()


class _Spreadsheet(_Reply, frozen=True):
    sheets: tuple[_Sheet, ...] = ()


def tabs_of(api: GoogleApi) -> list[Tab]:
    sheets = msgspec.json.decode(api.get("sheets(properties,basicFilter)"), type=_Spreadsheet).sheets
    return [msgspec.structs.replace(each.properties, filter=each.basic_filter) for each in sheets]


def tab_called(name: str, tabs: list[Tab]) -> Tab | None:
    """Find a tab by its exact title or else ignoring case, as Google does."""
    return next((each for same in (str, fold) for each in tabs if same(each.title) == same(name)), None)


def cells_of(api: GoogleApi, cells: str) -> list[tuple[CellData, ...]]:
    """Fetch cells in one request, so from one moment. Only this form tells dates and errors from other values."""
    reply = api.get("sheets.data.rowData.values(effectiveValue,effectiveFormat.numberFormat)", cells)
    sheets = msgspec.json.decode(reply, type=_Spreadsheet).sheets
    return [row.values for sheet in sheets for data in sheet.data for row in data.row_data]
