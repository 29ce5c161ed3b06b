"""Data loading: which samples a step gets, and how they reach the device as a batch."""
