"""The data sets, and the files that they read."""
