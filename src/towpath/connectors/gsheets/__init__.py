"""Google Sheets."""

from towpath.core.connector import Connector

connector = Connector(
    "Google Sheets",
    "google-sheet",
    "towpath.blocks.google_types:GoogleSheet",
    workbook="towpath.connectors.gsheets.book:from_block",
)
