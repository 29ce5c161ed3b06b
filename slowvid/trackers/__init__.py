"""Sending a run's config and metrics to MLflow or to Weights & Biases.

This code runs in a process of its own, which `engine/hooks/trackers.py` starts. Whatever a
tracker's library does when its server is down, training therefore never waits for it.
"""
