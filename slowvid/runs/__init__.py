"""A run's output folder: the names of its files, and the reader of its log and its tables."""
