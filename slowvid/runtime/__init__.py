"""Running a trained network over videos, and storing its features."""
