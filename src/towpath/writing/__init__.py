"""Destinations and their writers: staging, checking and committing rows together with the load state."""
