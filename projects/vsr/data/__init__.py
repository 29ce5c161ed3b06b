"""The data sets of video super-resolution, and the readers of their files."""
