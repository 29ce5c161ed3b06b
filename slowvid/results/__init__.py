"""Reading a run's results from its folder, and saying what they mean. Start at `summary.py`."""
