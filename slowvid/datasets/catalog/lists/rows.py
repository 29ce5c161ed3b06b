"""Cutting a list's row into a path and its other cells. The files on disk decide where."""

import functools
import os
import re
from collections.abc import Iterator

from slowvid.datasets.catalog.folders import VIDEO_EXTENSION, find_videos
from slowvid.datasets.catalog.lists.cells import BadRow, is_kinetics
from slowvid.datasets.catalog.lists.finder import Finder
from slowvid.datasets.tables.columns import Header
from slowvid.datasets.tables.table import split_cells, take_cell, take_quoted, whole_number
from slowvid.utils.files import is_folder, is_local, is_store

_MAX_PATH_CHARS = 4096
_FORM = (
    "A row is a path, then {}, then a label. For any other form, start the list with a header "
    "that names the columns `path` and `label`."
)
_SURPLUS = "Name every column in the header, and put quotes around a cell that holds the separator."
TWO_CELLS = (
    "A row has one label, and only a count of frames may stand before it. Several labels to a "
    "video need a frame list (docs/frame_datasets.md). For other columns, start the list with a "
    "header, such as `path label frames`."
)


class RowReader:
    def __init__(self, header: Header | None, separators: tuple[str, ...], root: str) -> None:
        self.header, self.root = header, root
        self.finder = Finder(root)
        self.separators = (header.separator,) if header else separators
        own = f"DATA.PATH_LABEL_SEPARATOR ({separators[0]!r})"
        #: Says in messages what a row looks like.
        self.form = _FORM.format("a space or a comma" if " " in separators else own)
        self._path_place = header.places["path"] if header else 0
        self._cells_from_path = len(header.names) - self._path_place if header else 1
        marks = "|".join(r"\s" if s == " " else re.escape(s) for s in self.separators)
        self._path_end = re.compile(rf"{marks}|$")
        self._video_end = re.compile(rf"{VIDEO_EXTENSION.pattern}(?=\s*(?:{marks}|$))")

    def path(self, text: str) -> tuple[str, str, bool]:
        """Return a row's path, the text after it, and whether the path exists."""
        for _ in range(self._path_place):
            text = take_cell(text, self.separators[0])[1]
        for name, rest in self._readings(text):
            if found := self.finder.find(name):
                return found, rest, True
        for name, rest in self._readings(text):
            if found := self.finder.find_by_stem(name):
                return found, rest, True
        name, rest = next(self._readings(text), ("", ""))
        return name.strip(), rest, False

    def named_cells(self, text: str, rest: str) -> dict[str, str]:
        """Return a row's cells by the header, given what follows its path."""
        assert self.header
        separator, before = self.header.separator, self._path_place
        after = split_cells(f"path{rest}", separator)
        if len(after) > self._cells_from_path:
            raise BadRow("the row has more cells than the header", _SURPLUS)
        cells = (
            [*split_cells(text, separator), *[""] * before][:before] + after if before else after
        )
        return {column: cell_at(cells, place) for column, place in self.header.places.items()}

    def _readings(self, text: str) -> Iterator[tuple[str, str]]:
        """Yield the ways to cut text into a path and a rest, the likeliest first."""
        if '"' in text and (quoted := take_quoted(text)):
            name, rest = quoted
            if not self.header and not rest.strip(" ,;\t"):
                yield from self._readings(name)  # A spreadsheet quotes a row that is in one cell.
            yield quoted
        ends = [match.end() for match in self._video_end.finditer(text, 0, _MAX_PATH_CHARS)]
        if self.header and self.header.separator != " ":
            cell, separator, rest = text.partition(self.header.separator)
            if (separator + rest).count(self.header.separator) < self._cells_from_path:
                yield cell, separator + rest
        for end in reversed(ends):
            yield text[:end], text[end:]
        # Never cut before a video's extension: `run fast/a.mp4` is not the folder `run`.
        text = text.rstrip()
        start = ends[0] if ends else 1
        cuts = [m.start() for m in self._path_end.finditer(text, start, _MAX_PATH_CHARS)]
        for end in [*reversed(cuts[:-1]), *cuts[-1:]]:
            yield text[:end], text[end:]


class YoutubeRowReader(RowReader):
    """Reads a table such as Kinetics', whose rows give a YouTube id instead of a path."""

    @functools.cached_property
    def _by_stem(self) -> dict[str, str]:
        names = find_videos(self.root) if is_folder(self.root) else ()
        # CVDF's copy of Kinetics-400 has whole files for its corrupt ones in replacement/.
        ordered = sorted(names, key=lambda name: "replacement" in os.path.dirname(name).lower())
        return {os.path.splitext(os.path.basename(name))[0]: name for name in ordered}

    def path(self, text: str) -> tuple[str, str, bool]:
        assert self.header
        cells = split_cells(text, self.header.separator)
        stem = video = cell_at(cells, self._path_place)
        if is_kinetics(self.header):
            names = [name.replace("_", "") for name in self.header.names]
            for name in ("timestart", "timeend"):
                stem += f"_{whole_number(cell_at(cells, names.index(name))) or 0:06d}"
        found = self._by_stem.get(stem) or self._by_stem.get(video)
        is_on_trust = not (is_local(self.root) or is_store(self.root))
        return found or f"{stem}.mp4", "", bool(found) or is_on_trust

    def named_cells(self, text: str, rest: str) -> dict[str, str]:
        assert self.header
        cells = split_cells(text, self.header.separator)
        if len(cells) > len(self.header.names):
            raise BadRow("the row has more cells than the header", _SURPLUS)
        return {column: cell_at(cells, place) for column, place in self.header.places.items()}


@functools.lru_cache(maxsize=1 << 14)
def label_after_path(rest: str, separators: tuple[str, ...], form: str) -> tuple[str, int]:
    """Read the end of a row in a list without a header. Return the label and the count of cells."""
    text = rest.rstrip(" ,;\t") if " " in separators else rest
    separator = next((s for s in separators if text.lstrip(" ").startswith(s)), " ")
    cells = split_cells(f"path{text}", separator)[1:]
    is_plain = separator == " " and '"' not in text
    if is_plain and re.search("[,;|]", text):
        raise BadRow(f"cannot tell the label in {rest.strip()!r}, which may be several", form)
    if is_plain and len(cells) > 1 and all(whole_number(cell) is None for cell in cells):
        return text.strip(), 1  # A class name of several words.
    if len(cells) == 2 and whole_number(cells[1]) is not None:
        # Some row of any column of labels has a 0, a 1 or a name, and no count of frames does.
        if (whole_number(cells[0]) or 0) < 2:
            what = f"{rest.strip(' ,;')!r} is several labels, or a label before a count of frames"
            raise BadRow(what, TWO_CELLS)
    elif len(cells) > 1:
        raise BadRow(f"cannot tell the label in {rest.strip()!r}, which may be several", form)
    return cell_at(cells, len(cells) - 1), len(cells)


def cell_at(cells: list[str], place: int) -> str:
    return cells[place] if 0 <= place < len(cells) else ""
