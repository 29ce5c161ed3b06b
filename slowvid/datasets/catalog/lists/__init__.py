"""Reads and writes the files that list videos and their labels, with one reader for each format."""
