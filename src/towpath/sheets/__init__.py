"""Spreadsheet tabs, as destinations and as sources."""
