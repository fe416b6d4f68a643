"""Pipelines from what people already have: Embulk and fluentd configurations, or just a file."""
