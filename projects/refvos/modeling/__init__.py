"""The networks of referring video segmentation, and their losses."""
