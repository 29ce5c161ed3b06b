"""Action4D's data sets, and the readers of their files."""
