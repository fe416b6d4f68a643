"""One package for each system. They are found through the `towpath.connectors` entry points."""
