"""Files in a store as a source."""
