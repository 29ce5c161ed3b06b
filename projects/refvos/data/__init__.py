"""The data sets of referring video segmentation, and the readers of their files."""
