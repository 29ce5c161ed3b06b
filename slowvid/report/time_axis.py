"""The time axis along which the page draws a video's true and predicted events."""

import datetime

import numpy as np
from matplotlib.ticker import MaxNLocator

_MINUTE, _HOUR = 60, 3600


def position(seconds: float, duration: float) -> str:
    """Return the position of a time in a video of `duration` seconds, as a CSS percentage."""
    return f"{100 * min(seconds / duration, 1):.3f}%"


def ticks(duration: float) -> list[tuple[float, str]]:
    """Return round times in a video of `duration` seconds, each with a text such as "02:00"."""
    if duration > 5 * _HOUR:
        unit = _HOUR
    elif duration > 5 * _MINUTE:
        unit = _MINUTE
    else:
        unit = 1
    locator = MaxNLocator(6, steps=[1, 2, 5], integer=True)
    return [
        (seconds, str(datetime.timedelta(seconds=seconds)).removeprefix("0:"))
        for seconds in unit * np.asarray(locator.tick_values(0, duration / unit))
        if 0 <= seconds < 0.9 * duration  # A tick near the end has no room for its text.
    ]
