"""Prefect's side of each step."""
