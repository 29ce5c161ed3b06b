"""Reads the files of annotation tools and of published data sets as rows of slowvid's table."""
