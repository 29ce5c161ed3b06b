"""Deciding which images in a folder are a video's frames, and in what order."""

import os
import re
from itertools import pairwise

from slowvid.utils.errors import DecodeError

_NUMBER = re.compile(r"(\d+)")
# TSN's and MMAction2's tools write optical flow beside the frames.
_FLOW = re.compile(r"(flow_?[xy]?|[xy])_\d+", re.IGNORECASE)
# A time written as several numbers: a time of day, or seconds with a fraction. Examples are
# 13-05-59, 2024-01-31_13.05.59.120, 20240131T130559 and 12.04.
_TIME = re.compile(
    r"(?<!\d)(?:(?:(?:\d{4}[-_.]?\d\d[-_.]?\d\d[-_T ]?)?\d\d[-_:.h]\d\d[-_:.m]\d\d"
    r"|\d{8}[-_T ]\d{6})(?:[-_.]\d+)?|(?P<seconds>\d+\.\d+))(?!\d)"
)


class SeriesError(DecodeError):
    """Raised for a folder whose images are not one numbered series of frames."""


def natural_key(name: str) -> tuple[list[int | str], str]:
    """Return a sort key that compares numbers by value, so that 2.jpg comes before 10.jpg.

    Args:
        name: A file name.

    Returns:
        The name's alternating texts and numbers, and the name itself to break ties.
    """
    parts = _NUMBER.split(name.casefold())
    # The split puts the numbers at the odd positions.
    return [int(part) if position % 2 else part for position, part in enumerate(parts)], name


def select_and_sort_frames(folder: str, names: list[str]) -> list[str]:
    """Return the frames among the images `names`, in order, or raise `SeriesError`.

    Names form a series if the first part in which they differ is a number, and no two names have
    the same number there. Names that hold a time are otherwise sorted by that time. Images without
    a number and optical flow images are left out. If no name has a number, all are sorted by name.
    """
    stems = {name: os.path.splitext(name)[0] for name in names}
    numbered = [name for name in names if _NUMBER.search(stems[name])]
    if not numbered:
        return sorted(names, key=natural_key)
    # Optical flow images are left out, unless the folder holds nothing else.
    frames = [name for name in numbered if not _FLOW.fullmatch(stems[name])] or numbered
    keys_and_names = sorted((natural_key(stems[name])[0], name) for name in frames)
    keys = [key for key, _ in keys_and_names]
    frames = [name for _, name in keys_and_names]
    if len(frames) == 1:
        return frames
    # The keys are sorted, so all of them share the prefix that the first and the last share.
    position = _first_difference(keys[0], keys[-1])
    differ_in_a_number = position % 2 == 1  # A key has its numbers at the odd positions.
    if differ_in_a_number and len({key[position] for key in keys}) == len(frames):
        return frames
    if frames_by_time := _sort_by_time(frames):
        return frames_by_time
    for name, next_name in pairwise(frames):
        if stems[name] == stems[next_name]:
            raise SeriesError(
                f"{folder} holds one frame twice: {name} and {next_name}. Keep one kind."
            )
    raise SeriesError(
        f"{folder}: its images, from {frames[0]} to {frames[-1]}, are not one numbered series. "
        "Give each series a folder of its own."
    )


def _first_difference(first_key: list[int | str], last_key: list[int | str]) -> int:
    """Return the first position at which two keys differ, or 0 if there is none."""
    for position, (first_part, last_part) in enumerate(zip(first_key, last_key, strict=False)):
        if first_part != last_part:
            return position
    return 0


def _sort_by_time(names: list[str]) -> list[str]:
    """Sort names that differ only in a time that they contain. Returns [] for any other names."""
    matches = []
    for name in names:
        match = _TIME.search(name)
        if not match:
            return []
        matches.append(match)
    surroundings = {
        (match.string[: match.start()], match.string[match.end() :]) for match in matches
    }
    if len(surroundings) > 1:
        return []
    # Times of day are already in natural order. Only seconds with a fraction need sorting.
    matches.sort(key=lambda match: float(match["seconds"] or 0))
    return [match.string for match in matches]
