"""Reading a list of videos, or the rows that it marks for one split."""

import functools
import itertools
import os
import re
from collections.abc import Iterator, Sequence

from slowvid.datasets.catalog.folders import VIDEO_EXTENSION
from slowvid.datasets.catalog.listing import NOT_READ, Listing, tidy
from slowvid.datasets.catalog.lists.cells import (
    WHOLE,
    BadRow,
    assumed_header,
    is_kinetics,
    list_header,
    read_span,
    split_named,
)
from slowvid.datasets.catalog.lists.rows import (
    TWO_CELLS,
    RowReader,
    YoutubeRowReader,
    cell_at,
    label_after_path,
)
from slowvid.datasets.tables.columns import Header, column_name
from slowvid.datasets.tables.table import (
    SEPARATORS,
    JsonLinesReader,
    Table,
    split_cells,
    whole_number,
)
from slowvid.utils.errors import UserError
from slowvid.utils.files import is_folder, is_local, shares_bucket

MISSING = (
    "Correct the paths, say where they start with DATA.PATH_PREFIX, or leave these videos out with "
    "DATA.SKIP_MISSING True."
)
_ROWS_TO_CHOOSE_ROOT = 200
_URL = "Set DATA.ALLOW_URLS True to read videos from URLs."
_GROUP = "Give each row one. If the column means something else, set DATA.GROUP_COLUMN ''."
_SPLIT = "Write train, val or test there. If the column means something else, rename it."


class VideoList:
    """With `folders_are_splits`, a row's folder stands in for a column `split`, if it can."""

    def __init__(
        self,
        path: str,
        separator: str,
        allow_urls: bool,
        folders_are_splits: bool = False,
        group_column: str = "",
        target_columns: Sequence[str] = (),
    ) -> None:
        self.path, self._allow_urls, self._folders_are_splits = path, allow_urls, folders_are_splits
        self._separators = SEPARATORS if separator == " " else (separator.replace("\\t", "\t"),)
        if path.lower().endswith(".jsonl"):
            self._table: Table = JsonLinesReader(path, VIDEO_EXTENSION)
            self._separators = (",",)
        else:
            self._table = Table(path, VIDEO_EXTENSION)
        self.header = list_header(self._table, self._separators)
        self._targets = [f"target {name}" for name in target_columns]
        for key, name in zip(self._targets, target_columns, strict=True):
            self._add_column(key, name, "DATA.TARGET_COLUMNS")
        if group_column:
            self._add_column("group", group_column, "DATA.GROUP_COLUMN" * (group_column != "group"))

    def _add_column(self, key: str, name: str, required_by: str) -> None:
        names = self.header.names if self.header else []
        if self.header and (spelling := column_name(name)) in names:
            self.header.places[key] = names.index(spelling)
        elif required_by:
            has = f"Its columns are {', '.join(names)}" if names else "Give it a header"
            raise UserError(f"{required_by}: {self.path} has no column {name}. {has}.")

    @functools.cached_property
    def splits(self) -> set[str]:
        """Those that it marks rows for."""
        return set(self._marks or ()) - {""}

    @property
    def is_kinetics(self) -> bool:
        return bool(self.header and is_kinetics(self.header))

    def read(self, roots: Sequence[str], split: str = "") -> Listing:
        """Read the rows marked `split`, or all, from whichever of `roots` holds most of them."""
        reader, found = self._reader(roots, split)
        header, at = reader.header, self._table.at
        advice = MISSING if header or found else f"{reader.form}\n{MISSING}"
        listing = Listing(self.path, reader.root, missing_advice=advice)
        has_spans = bool(header and "start" in header.places)
        listing.blanks_part_labels = self._blanks_part_labels(reader)
        line_of_width: dict[int, int] = {}
        for line, text in self._lines(split):
            name, rest, exists = reader.path(text)
            if not exists and text.lstrip('" ').startswith("#"):
                continue
            if not self._may_name(name, reader.root):
                listing.row_problems.add(at(line), f"{name} is a URL", _URL)
                continue
            span, cells = WHOLE, {}
            try:
                if header:
                    cells = reader.named_cells(text, rest)
                    label = cells.get("label", "")
                    if "split" in cells and not split_named(cells["split"]):
                        raise BadRow(f"{cells['split']!r} is not a split", _SPLIT)
                    if has_spans:
                        span = read_span(cells["start"], cells["end"], header.separator)
                else:
                    label, width = label_after_path(rest, reader.separators, reader.form)
                    line_of_width.setdefault(width, line)
            except BadRow as error:
                # A task that needs no labels still needs its spans and splits.
                is_label = not (has_spans or (header and "split" in header.places))
                problems = listing.label_problems if is_label else listing.row_problems
                problems.add(at(line), *error.args)
                label = NOT_READ
            if exists or listing.names or header or re.search(r"[/.\d]", text):
                listing.add(name, label, line, exists)
                if has_spans:
                    listing.times.extend(span)
                if header and "group" in header.places:
                    listing.groups.append(tidy(cells.get("group", "")))
                    if cells and not listing.groups[-1]:
                        listing.row_problems.add(at(line), "the row has no group", _GROUP)
                if self._targets:
                    listing.targets.append([cells.get(key, "") for key in self._targets])
            else:
                what = f"{text.strip()!r} is neither a video that exists nor a known header"
                listing.row_problems.add(at(line), what, reader.form)
        if {1, 2} <= line_of_width.keys():
            what = f"the row has two cells after the path, but line {line_of_width[1]} has one"
            listing.label_problems.add(at(line_of_width[2]), what, TWO_CELLS)
        if self.header and self.header.line > next(self._table.lines())[0]:
            listing.warnings.append(
                f"{at(self.header.line)} is the header. What is above it is ignored."
            )
        return listing

    def _may_name(self, video: str, root: str) -> bool:
        return self._allow_urls or is_local(video) or shares_bucket(video, root)

    def _blanks_part_labels(self, reader: RowReader) -> bool:
        if header := reader.header:
            return header.names[header.places.get("label", 0)] == "labels"
        rest = reader.path(next(self._lines(), (0, ""))[1])[1]
        return not re.search('[,;|\t"]', rest)

    def _reader(self, roots: Sequence[str], split: str) -> tuple[RowReader, int]:
        """Return the reader that finds the most of the first rows, and how many."""
        header = self.header
        if header and header.names[header.places["path"]].replace("_", "") == "youtubeid":
            # Only the first is searched, as the working directory could take hours.
            root = next((root for root in roots if is_folder(root)), roots[0])
            return YoutubeRowReader(header, self._separators, root), 0
        sample = [text for _, text in itertools.islice(self._lines(split), _ROWS_TO_CHOOSE_ROOT)]

        def count(reader: RowReader) -> int:
            found = (name for name, _, exists in map(reader.path, sample) if exists)
            return sum(self._may_name(name, reader.root) for name in found)

        def tried(header: Header | None) -> tuple[RowReader, int]:
            readers = [RowReader(header, self._separators, root) for root in roots]
            counts = list(map(count, readers))
            return readers[counts.index(max(counts))], max(counts)

        reader, found = tried(header)
        if not (header or found) and (indexed := self._indexed_header()):
            return tried(indexed)
        return reader, found

    def _indexed_header(self) -> Header | None:
        """Recognise rows of `index label path`, in which the first number is never repeated."""
        first = next(self._lines(), (0, ""))[1]
        for separator in self._separators:
            cells = split_cells(first, separator)
            if len(cells) < 3 or whole_number(cells[0]) is None:
                continue
            rows = [split_cells(text, separator)[:2] for _, text in self._lines()]
            indices, labels = ([whole_number(cell_at(row, n)) for row in rows] for n in (0, 1))
            pairs = zip(indices, labels, strict=True)
            may_be_times = all((label or 0) > (index or 0) for index, label in pairs)
            if None not in indices and len(set(indices)) == len(rows) and not may_be_times:
                return assumed_header(["index", "label", "path"], separator)
        return None

    def _lines(self, split: str = "") -> Iterator[tuple[int, str]]:
        """Rows whose mark means nothing come with every split, to be reported."""
        lines = self._table.lines()
        if header := self.header:
            lines = ((n, text) for n, text in lines if n > header.line and text != header.text)
        if split and self._marks:
            return itertools.compress(lines, (mark in (split, "") for mark in self._marks))
        return lines

    @functools.cached_property
    def folder_marks(self) -> list[str]:
        """The split that each row's folder is named after, or nothing. It needs a header."""
        assert self.header
        place, separator = self.header.places["path"], self.header.separator
        paths = [cell_at(split_cells(text, separator), place) for _, text in self._lines()]
        folders = [re.split(r"[/\\]", path)[:-1] for path in paths]
        # What lies above the videos, as in /home/dev/, says nothing of them.
        is_rooted = not any(is_local(path) and not os.path.isabs(path) for path in paths)
        levels = zip(*folders, strict=False) if is_rooted else ()
        above = len(list(itertools.takewhile(lambda it: len(set(it)) == 1, levels)))
        return [next(filter(None, map(split_named, parts[above:])), "") for parts in folders]

    @functools.cached_property
    def _marks(self) -> list[str] | None:
        """Each row's split, if the list says."""
        header = self.header
        if header is None or not ("split" in header.places or self._folders_are_splits):
            return None
        path, place = header.places["path"], header.places.get("split")
        if place is None:
            marks = self.folder_marks
            return marks if all(marks) and set(marks) != {"train"} else None
        rows = (split_cells(text, header.separator) for _, text in self._lines())
        width = len(header.names)
        # A path may hold the separator, which moves the cells after it.
        shifted = ((cells, max(len(cells) - width, 0) * (place > path)) for cells in rows)
        return [split_named(cell_at(cells, place + shift)) for cells, shift in shifted]
