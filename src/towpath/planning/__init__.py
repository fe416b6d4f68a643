"""What a run must load, judged by its source and the destination's record."""
