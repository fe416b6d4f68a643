"""One adapter for each database."""
