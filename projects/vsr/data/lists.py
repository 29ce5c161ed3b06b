"""The clip lists of REDS, Vid4 and Vimeo-90K."""

import re
from typing import NamedTuple

from slowvid.utils.errors import UserError
from slowvid.utils.files import read_text

from .frames import is_picture

_SEPARATORS = re.compile(r"""[\s,;()"'|]+""")


class Listed(NamedTuple):
    length: int | None = None
    size: tuple[int, int] | None = None


def read_clip_list(path: str) -> dict[str, Listed]:
    """Return what a list promises of each clip, by name, in the list's order.

    A line is `clip [frames] [(height, width, 3)]`, or `clip/frame.png [(height, width, 3)]` for
    each frame. Blank lines and `#` comments are skipped.
    """
    clips: dict[str, Listed] = {}
    first_line: dict[str, int] = {}
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        words = [word for word in _SEPARATORS.split(line.partition("#")[0]) if word]
        if not words:
            continue
        key, *figures = words
        if len(figures) > 4 or len(figures) == 2 or not all(map(str.isdecimal, figures)):
            raise UserError(
                f"{path}, line {number}: cannot read {line.strip()!r}. A line looks like "
                "`calendar 41 (576,720,3)`, `000/00000000.png (720,1280,3)` or `00001/0001`."
            )
        key = key.replace("\\", "/").removeprefix("./").rstrip("/")
        if first_line.setdefault(key, number) != number:
            raise UserError(f"{path}, line {number}: {key} is also on line {first_line[key]}.")
        length = int(figures.pop(0)) if len(figures) in (1, 4) else None
        if is_picture(key):
            key = key.rpartition("/")[0]
            length = 1 + (clips.get(key, Listed()).length or 0)
        clips[key] = Listed(length, (int(figures[0]), int(figures[1])) if figures else None)
    if not clips:
        raise UserError(f"{path} lists no clips.")
    return clips
