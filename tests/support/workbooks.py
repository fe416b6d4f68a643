"""Each kind of workbook as the tests see it from outside. Text that starts with # is an error, and with = a formula."""

import datetime as dt
import random

import openpyxl
from openpyxl.utils.datetime import from_excel, to_excel

from support.sheets import ID, Tab, entered


class Formula(str):
    __slots__ = ()

    def __eq__(self, other):
        return isinstance(other, Formula) and str(self) == str(other)

    __hash__ = None


def _trimmed(rows):
    rows = [list(row) for row in rows]
    for row in rows:
        while row and row[-1] is None:
            row.pop()
    return [row for row in rows if row]


class Excel:
    def __init__(self, path):
        self.path = path
        self.blocks = {"reports": {"type": "excel-workbook", "path": str(path)}}

    def fill(self, **tabs):
        """A cell may be a value and its format."""
        book = openpyxl.Workbook()
        for title, rows in tabs.items():
            sheet = book.create_sheet(title)
            for line, row in enumerate(rows, 1):
                for column, cell in enumerate(row, 1):
                    value, *pattern = cell if isinstance(cell, tuple) else [cell]
                    sheet.cell(line, column, value)
                    if pattern:
                        sheet.cell(line, column).number_format = pattern[0]
        book.save(self.path)

    def rows(self, title):
        rows = openpyxl.load_workbook(self.path)[title].iter_rows()
        return _trimmed((Formula(c.value) if c.data_type == "f" else c.value for c in row) for row in rows)

    def pattern(self, title, row, column):
        return openpyxl.load_workbook(self.path)[title].cell(row + 1, column + 1).number_format


class Google:
    def __init__(self, server, url, key):
        self.server = server
        sheet = f"https://docs.google.com/spreadsheets/d/{ID}/edit#gid=0"
        self.blocks = {
            "gcp": {"type": "gcp-credentials", "service_account_file": str(key)},
            "reports": {"type": "google-sheet", "spreadsheet": sheet, "credentials": "gcp", "endpoint": url},
        }

    def fill(self, **tabs):
        self.server.tabs[1:] = [Tab(random.randrange(1, 2**31), title) for title in tabs]
        for tab, rows in zip(self.server.tabs[1:], tabs.values(), strict=True):
            for line, row in enumerate(rows):
                for column, cell in enumerate(row):
                    value, pattern = cell if isinstance(cell, tuple) else (cell, "")
                    if isinstance(value, dt.date):
                        value, tab.formats[line, column] = to_excel(value), {"type": "DATE", "pattern": pattern}
                    elif pattern:
                        tab.formats[line, column] = {"type": "NUMBER", "pattern": pattern}
                    if special := {"#": {"errorValue": {"type": "N_A"}}, "=": {"formulaValue": value}}.get(
                        str(value)[:1]
                    ):
                        value = special
                    tab.put(line, column, None if value is None else entered(value))

    def rows(self, title):
        tab = self.server.tab(title)

        def cell(at):
            ((kind, value),) = tab.values.get(at, {"": None}).items()
            is_date = kind == "numberValue" and tab.formats.get(at, {}).get("type") in ("DATE", "TIME", "DATE_TIME")
            return from_excel(value) if is_date else Formula(value) if kind == "formulaValue" else value

        return _trimmed((cell((r, c)) for c in range(tab.size["columnCount"])) for r in range(tab.size["rowCount"]))

    def pattern(self, title, row, column):
        return self.server.tab(title).formats[row, column]["pattern"]
