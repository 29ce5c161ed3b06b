"""Which of a folder's pictures are its frames, and in what order."""

import os
import re
from itertools import pairwise

from slowvid.utils.errors import DecodeError

_NUMBER = re.compile(r"(\d+)")
# TSN's and MMAction2's tools write optical flow beside the frames.
_FLOW = re.compile(r"(flow_?[xy]?|[xy])_\d+", re.IGNORECASE)
# One moment written as several numbers: a time of day, or seconds with a fraction.
_MOMENT = re.compile(
    r"(?<!\d)(?:(?:(?:\d{4}[-_.]?\d\d[-_.]?\d\d[-_T ]?)?\d\d[-_:.h]\d\d[-_:.m]\d\d"
    r"|\d{8}[-_T ]\d{6})(?:[-_.]\d+)?|(?P<seconds>\d+\.\d+))(?!\d)"
)


class SeriesError(DecodeError):
    """A folder whose pictures are not one series."""


def natural_key(name: str) -> tuple[list[int | str], str]:
    """A sort key that puts 2.jpg before 10.jpg."""
    parts = _NUMBER.split(name.casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name


def one_series(folder: str, names: list[str]) -> list[str]:
    """Return the frames among the pictures `names`, in order, or raise `SeriesError`.

    The names of a series first differ in a number, and no two have the same one there.
    """
    stems = {name: os.path.splitext(name)[0] for name in names}
    numbered = [name for name in names if _NUMBER.search(stems[name])]
    if not numbered:
        return sorted(names, key=natural_key)
    frames = [name for name in numbered if not _FLOW.fullmatch(stems[name])] or numbered
    keyed = sorted((natural_key(stems[name])[0], name) for name in frames)
    # What all the keys have in common, the first and the last have.
    differing = (
        at for at, (a, b) in enumerate(zip(keyed[0][0], keyed[-1][0], strict=False)) if a != b
    )
    place = next(differing, 0)
    frames = [name for _, name in keyed]
    if len(frames) == 1 or (place % 2 and len({key[place] for key, _ in keyed}) == len(frames)):
        return frames
    if timed := _by_moment(frames):
        return timed
    if twins := next((pair for pair in pairwise(frames) if stems[pair[0]] == stems[pair[1]]), None):
        raise SeriesError(f"{folder} holds one frame twice: {' and '.join(twins)}. Keep one kind.")
    raise SeriesError(
        f"{folder}: its pictures, from {frames[0]} to {frames[-1]}, are not one numbered series. "
        "Give each series a folder of its own."
    )


def _by_moment(names: list[str]) -> list[str]:
    """Return the names in order if they differ only in the moment that they give."""
    matches = [match for name in names if (match := _MOMENT.search(name))]
    rests = {(match.string[: match.start()], match.string[match.end() :]) for match in matches}
    if len(matches) < len(names) or len(rests) > 1:
        return []
    matches.sort(key=lambda match: float(match["seconds"] or 0))
    return [match.string for match in matches]
