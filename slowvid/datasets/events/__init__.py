"""Reads long videos and their events from a table, ActivityNet's JSON or THUMOS14's files."""

from slowvid.datasets.events.dataset import Events

__all__ = ["Events"]
