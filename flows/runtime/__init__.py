"""What surrounds a run: its timeout, its summary, chains and alerts."""
