"""Dataform projects: compiled by Dataform's own core, and run by ours."""
