"""Make pipelines from what people already have: an Embulk or fluentd configuration, or just a file."""
