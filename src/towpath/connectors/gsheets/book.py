"""A Google spreadsheet as a workbook."""

import secrets
from dataclasses import dataclass
from typing import Any

from towpath.connectors.gsheets.api import GoogleApi
from towpath.connectors.gsheets.reader import GoogleReader
from towpath.connectors.gsheets.tabs import tab_called, tabs_of
from towpath.connectors.gsheets.writer import GoogleTab
from towpath.core.identity import SourceId
from towpath.errors import DataError, nearest
from towpath.formats.layout import Reading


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


def from_block(block: Any) -> GoogleBook:
    credentials = block.credentials.get_credentials_from_service_account()
    return GoogleBook(GoogleApi(credentials, block.spreadsheet, block.endpoint))
