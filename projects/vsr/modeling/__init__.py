"""The networks of video super-resolution, and their losses."""
