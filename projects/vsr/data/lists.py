"""The clip lists of REDS, Vid4 and Vimeo-90K."""

import re
from typing import NamedTuple

from slowvid.utils.errors import UserError
from slowvid.utils.files import read_text

from .frames import is_image_file

_SEPARATORS = re.compile(r"""[\s,;()"'|]+""")


class ClipListing(NamedTuple):
    """What a list says of a clip, if anything: its number of frames, and its height and width."""

    length: int | None = None
    size: tuple[int, int] | None = None


def read_clip_list(path: str) -> dict[str, ClipListing]:
    """Return what a list says of each clip, by name, in the list's order.

    A line is `clip [frames] [(height, width, 3)]`, or `clip/frame.png [(height, width, 3)]` for
    each frame. Blank lines and `#` comments are skipped.
    """
    clips: dict[str, ClipListing] = {}
    first_line: dict[str, int] = {}
    for line_number, line in enumerate(read_text(path).splitlines(), start=1):
        words = [word for word in _SEPARATORS.split(line.partition("#")[0]) if word]
        if not words:
            continue
        name, *numbers = words
        # A frame count is one number, and a shape is three.
        if len(numbers) not in (0, 1, 3, 4) or not all(word.isdecimal() for word in numbers):
            raise UserError(
                f"{path}, line {line_number}: cannot read {line.strip()!r}. A line looks like "
                "`calendar 41 (576,720,3)`, `000/00000000.png (720,1280,3)` or `00001/0001`."
            )
        name = name.replace("\\", "/").removeprefix("./").rstrip("/")
        if first_line.setdefault(name, line_number) != line_number:
            raise UserError(
                f"{path}, line {line_number}: {name} is also on line {first_line[name]}."
            )
        length = int(numbers.pop(0)) if len(numbers) in (1, 4) else None
        if is_image_file(name):  # The line lists one more frame of the clip that is its folder.
            name = name.rpartition("/")[0]
            length = 1 + (clips.get(name, ClipListing()).length or 0)
        size = (int(numbers[0]), int(numbers[1])) if numbers else None
        clips[name] = ClipListing(length, size)
    if not clips:
        raise UserError(f"{path} lists no clips.")
    return clips
