"""Video that is still being made: streams, cameras, and frames that a program pushes."""
