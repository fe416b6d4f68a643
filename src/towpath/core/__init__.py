"""The interfaces between sources, writers and connectors, and the values that pass through them."""
