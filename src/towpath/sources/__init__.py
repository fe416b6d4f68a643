"""Databases as sources: a query's rows, streamed from one snapshot."""
