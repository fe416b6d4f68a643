"""The contract suites that every connector passes."""
