"""Knowing videos again, so that trained ones are never scored as unseen."""
