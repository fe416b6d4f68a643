"""A Google spreadsheet as a workbook."""

import secrets
from dataclasses import dataclass

from towpath.errors import DataError, nearest
from towpath.identity import SourceId
from towpath.parsing.layout import Reading
from towpath.sheets.google_api import GoogleApi
from towpath.sheets.google_reader import GoogleReader
from towpath.sheets.google_tabs import tab_called, tabs_of
from towpath.sheets.google_writer import GoogleTab


@dataclass(frozen=True)
class GoogleBook:
    api: GoogleApi

    @property
    def identity(self) -> SourceId:
        return SourceId("google-sheet", [self.api.id], format_1=[self.api.id])

    def tab(self, name: str, columns: range | None, timezone: str) -> GoogleTab:
        return GoogleTab(self.api, name, columns, timezone)

    def reader(self, name: str, reading: Reading) -> GoogleReader:
        tabs = tabs_of(self.api)
        if not (found := tab_called(name, tabs)):
            raise DataError(f"{self.api.name} has no tab `{name}`. {nearest(name, [each.title for each in tabs])}")
        return GoogleReader(self.api, found, reading)

    def check(self) -> None:
        self.api.change(
            [{"findReplace": {"find": (text := secrets.token_hex()), "replacement": text, "allSheets": True}}]
        )
