"""One short file for each flow, and what they share."""
