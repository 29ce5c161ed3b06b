"""Recognises videos by their content, so that training videos never leak into an evaluation."""

from slowvid.datasets.identity.content import identify

__all__ = ["identify"]
