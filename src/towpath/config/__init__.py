"""Pipeline files: their models, and how they are read. Light enough to import for `towpath check`."""
