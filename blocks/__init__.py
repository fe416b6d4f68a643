"""Blocks hold the credentials; this package turns their names into ready adapters."""
