"""A database's query or table as a source."""
