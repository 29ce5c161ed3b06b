"""Finding the start, end and class of each event in a long video."""

from slowvid.tasks.localisation.task import Localisation

__all__ = ["Localisation"]
