"""Threads, scratch folders, retries and stopping. Nothing here knows about pipelines."""
