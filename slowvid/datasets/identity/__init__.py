"""Knowing videos again, so that trained ones are never scored as unseen."""

from slowvid.datasets.identity.content import identify

__all__ = ["identify"]
