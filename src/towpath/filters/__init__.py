"""The steps between parsing and loading."""
