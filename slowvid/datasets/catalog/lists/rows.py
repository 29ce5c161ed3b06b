"""Parses one row of a video list into its path and its other cells.

A path may contain the separator, as in `my videos/a.mp4 3`. So the files that exist decide where
a path ends.
"""

import functools
import os
import re
from collections.abc import Iterator

from slowvid.datasets.catalog.folders import VIDEO_EXTENSION, find_videos
from slowvid.datasets.catalog.lists.cells import BadRow, is_kinetics
from slowvid.datasets.catalog.lists.finder import VideoFinder
from slowvid.datasets.tables.columns import Header
from slowvid.datasets.tables.table import cell_at, split_cells, take_cell, take_quoted, whole_number
from slowvid.utils.files import is_folder, is_local, is_store

_MAX_PATH_CHARS = 4096
_FORMAT_ADVICE = (
    "A row is a path, then {}, then a label. For any other form, start the list with a header "
    "that names the columns `path` and `label`. If its header has other names, give their roles "
    "with DATA.COLUMNS '[NAME=path, OTHER_NAME=label]'."
)
_EXTRA_CELLS_ADVICE = (
    "Name every column in the header, and put quotes around a cell that holds the separator."
)
TWO_CELLS_ADVICE = (
    "A row has one label, and only a count of frames may stand before it. For multi-label data, "
    "set DATA.MULTI_LABEL True. For other columns, start the list with a header, such as "
    "`path label frames`."
)


class RowParser:
    """Parses rows whose paths start at `root`. Without a header, any of `separators` may occur."""

    def __init__(self, header: Header | None, separators: tuple[str, ...], root: str) -> None:
        self.header = header
        self.root = root
        self.separators = (header.separator,) if header else separators
        #: Tells the user what a row must look like.
        self.format_advice = _FORMAT_ADVICE.format(
            "a space or a comma"
            if " " in separators
            else f"DATA.PATH_LABEL_SEPARATOR ({separators[0]!r})"
        )
        self._finder = VideoFinder(root)
        self._path_index = header.indices["path"] if header else 0
        # The number of columns from the path to the end of the row, including the path.
        self._columns_from_path = len(header.names) - self._path_index if header else 1
        any_separator = "|".join(
            r"\s" if separator == " " else re.escape(separator) for separator in self.separators
        )
        self._cell_end = re.compile(rf"{any_separator}|$")
        self._video_end = re.compile(rf"{VIDEO_EXTENSION.pattern}(?=\s*(?:{any_separator}|$))")

    def path(self, text: str) -> tuple[str, str, bool]:
        """Return a row's path, the text after the path, and whether the path exists."""
        for _ in range(self._path_index):
            _, text = take_cell(text, self.separators[0])
        for name, rest in self._candidate_paths(text):
            if found := self._finder.find(name):
                return found, rest, True
        for name, rest in self._candidate_paths(text):
            if found := self._finder.find_by_stem(name):
                return found, rest, True
        name, rest = next(self._candidate_paths(text), ("", ""))
        return name.strip(), rest, False

    def named_cells(self, text: str, rest: str) -> dict[str, str]:
        """Return a row's cells by column. `rest` is the text after the path. Raises `BadRow`."""
        assert self.header
        # A placeholder stands in for the path, which may contain the separator.
        cells = split_cells(f"path{rest}", self.header.separator)
        if len(cells) > self._columns_from_path:
            raise BadRow("the row has more cells than the header", _EXTRA_CELLS_ADVICE)
        if self._path_index:
            all_cells = split_cells(text, self.header.separator)
            cells = [cell_at(all_cells, index) for index in range(self._path_index)] + cells
        return {column: cell_at(cells, index) for column, index in self.header.indices.items()}

    def _candidate_paths(self, text: str) -> Iterator[tuple[str, str]]:
        """Yield the ways to cut `text` into a path and the rest, the likeliest first."""
        quoted = take_quoted(text) if '"' in text else None
        if quoted:
            name, rest = quoted
            if not self.header and not rest.strip(" ,;\t"):
                # A spreadsheet quotes a whole row that was typed into one cell.
                yield from self._candidate_paths(name)
            yield quoted
        if self.header and self.header.separator != " ":
            first_cell = text.partition(self.header.separator)[0]
            rest = text[len(first_cell) :]
            if rest.count(self.header.separator) < self._columns_from_path:
                yield first_cell, rest
        video_ends = [match.end() for match in self._video_end.finditer(text, 0, _MAX_PATH_CHARS)]
        for end in reversed(video_ends):
            yield text[:end], text[end:]
        # Never cut before a video's extension: `run fast/a.mp4` is not the folder `run`.
        text = text.rstrip()
        start = video_ends[0] if video_ends else 1
        cuts = [match.start() for match in self._cell_end.finditer(text, start, _MAX_PATH_CHARS)]
        # The longest path comes first. The whole line comes last, as it leaves no label.
        for end in [*reversed(cuts[:-1]), *cuts[-1:]]:
            yield text[:end], text[end:]


class YoutubeRowParser(RowParser):
    """Parses a table such as Kinetics', whose rows give a YouTube id instead of a path."""

    @functools.cached_property
    def _video_by_stem(self) -> dict[str, str]:
        names = find_videos(self.root) if is_folder(self.root) else ()
        # CVDF's copy of Kinetics-400 has good versions of its corrupt files in replacement/.
        # They are sorted last, so that they win.
        ordered = sorted(names, key=lambda name: "replacement" in os.path.dirname(name).lower())
        return {os.path.splitext(os.path.basename(name))[0]: name for name in ordered}

    def path(self, text: str) -> tuple[str, str, bool]:
        assert self.header
        cells = split_cells(text, self.header.separator)
        video_id = cell_at(cells, self._path_index)
        stem = video_id
        if is_kinetics(self.header):
            columns = [name.replace("_", "") for name in self.header.names]
            for column in ("timestart", "timeend"):
                seconds = whole_number(cell_at(cells, columns.index(column))) or 0
                stem += f"_{seconds:06d}"
        if found := self._video_by_stem.get(stem) or self._video_by_stem.get(video_id):
            return found, "", True
        # Files on a web server cannot be listed, and are assumed to exist.
        can_be_listed = is_local(self.root) or is_store(self.root)
        return f"{stem}.mp4", "", not can_be_listed

    def named_cells(self, text: str, rest: str) -> dict[str, str]:
        assert self.header
        cells = split_cells(text, self.header.separator)
        if len(cells) > len(self.header.names):
            raise BadRow("the row has more cells than the header", _EXTRA_CELLS_ADVICE)
        return {column: cell_at(cells, index) for column, index in self.header.indices.items()}


@functools.lru_cache(maxsize=1 << 14)
def label_after_path(rest: str, separators: tuple[str, ...], advice: str) -> tuple[str, int]:
    """Parse the text after the path in a list without a header.

    The text is a label, or a frame count and then a label.

    Returns:
        The label, and the number of cells after the path.

    Raises:
        BadRow: The label is ambiguous. The error carries `advice`.
    """
    text = rest.rstrip(" ,;\t") if " " in separators else rest
    leading = (separator for separator in separators if text.lstrip(" ").startswith(separator))
    separator = next(leading, " ")
    cells = split_cells(f"path{text}", separator)[1:]
    ambiguity = f"cannot tell the label in {rest.strip()!r}, which may be several"
    is_unquoted_words = separator == " " and '"' not in text
    if is_unquoted_words and re.search("[,;|]", text):
        raise BadRow(ambiguity, advice)
    if is_unquoted_words and len(cells) > 1 and all(whole_number(cell) is None for cell in cells):
        return text.strip(), 1  # A class name of several words.
    if len(cells) == 2 and whole_number(cells[1]) is not None:
        # A column of labels has a 0, a 1 or a name in some row. A column of frame counts does not.
        frame_count = whole_number(cells[0])
        if frame_count is None or frame_count < 2:
            problem = (
                f"{rest.strip(' ,;')!r} is several labels, or a label before a count of frames"
            )
            raise BadRow(problem, TWO_CELLS_ADVICE)
    elif len(cells) > 1:
        raise BadRow(ambiguity, advice)
    label = cells[-1] if cells else ""
    return label, len(cells)
