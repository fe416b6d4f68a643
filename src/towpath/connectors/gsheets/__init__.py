"""Google Sheets."""

from towpath.core import Connector

connector = Connector(
    "Google Sheets",
    "google-sheet",
    "towpath.blocks.google_types:GoogleSheet",
    workbook="towpath.connectors.gsheets.book:from_block",
)
