"""Reading a sweep's grid from the command line."""

import itertools
import re
from collections.abc import Sequence

from slowvid.config.loading import default_config
from slowvid.config.schema import flatten
from slowvid.utils.errors import UserError

#: Each option's values, as they were typed.
Grid = dict[str, list[str]]
_DOTTED_OPTION = re.compile(r"[A-Z][A-Z0-9_]*(\.\w+)*\.[A-Z][A-Z0-9_]*")


def split_grid(word_lists: Sequence[Sequence[str]]) -> tuple[Grid, list[str]]:
    """Read the words after each `--grid`: an option, its values, and any overrides that follow.

    Returns:
        The grid, and the overrides as `KEY VALUE KEY VALUE ...`.
    """
    known_options = {key for key, _ in flatten(default_config())}

    def is_value(word: str) -> bool:
        return word not in known_options and not _DOTTED_OPTION.fullmatch(word)

    grid: Grid = {}
    overrides: list[str] = []
    for key, *words in word_lists:
        values = list(itertools.takewhile(is_value, words))
        overrides += words[len(values) :]
        if not values:
            raise UserError(f"--grid {key} has no values. Write it as --grid KEY VALUE VALUE ...")
        if key in grid:
            raise UserError(f"--grid {key} is given twice. List all its values after one --grid.")
        grid[key] = values
    return grid, overrides
