"""Reads a list of videos from a delimited text file or JSON Lines, with or without a header."""

import functools
import itertools
import os
import re
from collections.abc import Iterator, Sequence

from slowvid.config import CfgNode
from slowvid.config.defaults.heads import label_columns
from slowvid.config.tasks import task_traits
from slowvid.datasets.catalog.annotations.formats import open_table
from slowvid.datasets.catalog.annotations.table import AnnotationTable
from slowvid.datasets.catalog.classes import NOT_A_NAME
from slowvid.datasets.catalog.listing import (
    LABEL_JOINER,
    NOT_READ,
    Listing,
    normalize_label,
    resolve,
)
from slowvid.datasets.catalog.lists.base import MISSING_VIDEOS_ADVICE, ListReader
from slowvid.datasets.catalog.lists.cells import (
    WHOLE_VIDEO,
    BadRow,
    assumed_header,
    is_kinetics,
    split_named,
)
from slowvid.datasets.catalog.lists.label_cells import labels_after_path, read_labels
from slowvid.datasets.catalog.lists.list_columns import ListColumns
from slowvid.datasets.catalog.lists.rows import (
    TWO_CELLS_ADVICE,
    RowParser,
    YoutubeRowParser,
    label_after_path,
)
from slowvid.datasets.tables.columns import Header, is_comment
from slowvid.datasets.tables.numbers import decimal_mark
from slowvid.datasets.tables.table import (
    SEPARATORS,
    cell_at,
    split_cells,
    whole_number,
)
from slowvid.utils.errors import some_of
from slowvid.utils.files import is_folder, is_local, shares_bucket, unescape_formula
from slowvid.utils.heads import full_class_name

_ROWS_TO_CHOOSE_ROOT = 200
_URL_ADVICE = "Set DATA.ALLOW_URLS True to read videos from URLs."
_GROUP_ADVICE = "Give each row one. If the column means something else, set DATA.GROUP_COLUMN ''."
_HEAD_ADVICE = "In each of DATA.LABEL_COLUMNS, give each row one class name or number from 0."
_SPLIT_ADVICE = "Write train, val or test there. If the column means something else, rename it."


class VideoList(ListReader):
    """A file with one video, or one span of a video, in each row.

    Args:
        path: The file. It may be a spreadsheet, or the annotations of any tool that has a reader.
        cfg: The config, whose `DATA` options name the separator and the group and target columns.
        folders_are_splits: If there is no `split` column, take each row's split from a folder in
            its path, provided that every row has such a folder.
    """

    def __init__(self, path: str, cfg: CfgNode, folders_are_splits: bool = False) -> None:
        self.path = path
        self._allow_urls = cfg.DATA.ALLOW_URLS
        self._folders_are_splits = folders_are_splits
        self._table = open_table(path, cfg)
        separator = cfg.DATA.PATH_LABEL_SEPARATOR
        # The default, a space, accepts any of the usual separators.
        separators = SEPARATORS if separator == " " else (separator.replace("\\t", "\t"),)
        self._separators = self._table.separators or separators
        #: What the list's columns hold.
        self.columns = ListColumns(self._table, self._separators, cfg)
        self.header = self.columns.header
        self._heads = label_columns(cfg)
        self._is_multi_label = task_traits(cfg).target_kind == "several labels"
        self._is_strict = cfg.DATA.STRICT_TABLES
        self._keeps_videos_without_events = task_traits(cfg).predicts == "segments"
        self.splits = frozenset(self._row_splits or ()) - {""}

    @property
    def is_kinetics(self) -> bool:
        return bool(self.header and is_kinetics(self.header))

    def read(self, roots: Sequence[str], split: str = "") -> Listing:
        annotations = self._table if isinstance(self._table, AnnotationTable) else None
        parser, num_found = self._choose_parser([annotations.root] if annotations else roots, split)
        header, at = parser.header, self._table.at
        missing_advice = MISSING_VIDEOS_ADVICE
        if not header and not num_found:  # The rows may have been misread.
            missing_advice = f"{parser.format_advice}\n{missing_advice}"
        listing = Listing(self.path, parser.root, missing_advice=missing_advice)
        listing.spaces_separate_labels = self._spaces_separate_labels(parser)
        columns = header.indices if header else {}
        listing.column_mapping = self.columns.describe()
        listing.warnings += annotations.warnings if annotations else []
        if self._table.separators:
            listing.place_of_line = at
        spans = self.columns.spans
        has_spans = spans is not None
        if spans:
            self.columns.refuse_ambiguous_times(lambda text: self._video_of(parser, text))
        points_left_out: list[str] = []
        # A task that needs no labels ignores label problems, but still needs spans and splits.
        bad_rows = (
            listing.row_problems if has_spans or "split" in columns else listing.label_problems
        )
        # For a list without a header: the first line that has each number of cells after the path.
        first_line_with: dict[int, int] = {}

        for line, text in self._lines(split):
            name, rest, exists = parser.path(text)
            if not exists and is_comment(text):
                continue
            if not self._is_allowed(name, parser.root):
                listing.row_problems.add(at(line), f"{name} is a URL", _URL_ADVICE)
                continue
            span, cells = WHOLE_VIDEO, {}
            try:
                if header:
                    cells = parser.named_cells(text, rest)
                    label = self._label_in(cells)
                    if "split" in cells and not split_named(cells["split"]):
                        raise BadRow(f"{cells['split']!r} is not a split", _SPLIT_ADVICE)
                    if spans:
                        read_span = spans.read(cells, resolve(parser.root, name), exists)
                        if read_span is None:
                            points_left_out.append(label.replace(LABEL_JOINER, "|"))
                            if not self._keeps_videos_without_events:
                                continue
                            label = ""  # The video may have no other row.
                        span = read_span or WHOLE_VIDEO
                elif self._is_multi_label:
                    label = labels_after_path(rest, parser.separators)
                else:
                    label, width = label_after_path(rest, parser.separators, parser.format_advice)
                    first_line_with.setdefault(width, line)
            except BadRow as error:
                bad_rows.add(at(line), *error.args)
                label = NOT_READ
            is_above_first_row = not header and not listing.names
            if is_above_first_row and not exists and not re.search(r"[/.\d]", text):
                problem = f"{text.strip()!r} is neither a video that exists nor a known header"
                listing.row_problems.add(at(line), problem, parser.format_advice)
                continue
            listing.add(name, label, line, exists)
            if has_spans:
                listing.times.extend(span)
            if "group" in columns:
                group = normalize_label(cells.get("group", ""))
                listing.groups.append(group)
                if cells and not group:
                    listing.row_problems.add(at(line), "the row has no group", _GROUP_ADVICE)
            if target_keys := self.columns.target_keys:
                listing.targets.append([cells.get(key, "") for key in target_keys])
            for column in self.columns.further:
                cell = normalize_label(unescape_formula(cells.get(f"column {column}", "")))
                listing.columns.setdefault(column, []).append(cell)

        listing.decimal_mark = self.columns.decimal_mark
        if self._is_strict and not self.header:
            first_separator = ";" if ";" in parser.path(self._first_row())[1] else " "
            listing.decimal_mark = decimal_mark(listing.label_codes, first_separator)
        if points_left_out:
            labels = some_of(dict.fromkeys(points_left_out))
            message = f"{self.path}: left out {len(points_left_out)} point event(s) of {labels}."
            listing.warnings.append(message)
        if 1 in first_line_with and 2 in first_line_with:
            problem = f"the row has two cells after the path, but line {first_line_with[1]} has one"
            listing.label_problems.add(at(first_line_with[2]), problem, TWO_CELLS_ADVICE)
        if self.header and self.header.line > next(self._table.lines())[0]:
            listing.warnings.append(
                f"{at(self.header.line)} is the header. What is above it is ignored."
            )
        return listing

    @functools.cached_property
    def splits_by_folder(self) -> list[str]:
        """For each row, the split that a folder in its path is named after, or an empty string.

        The list must have a header.
        """
        assert self.header
        path_index, separator = self.header.indices["path"], self.header.separator
        paths = [cell_at(split_cells(text, separator), path_index) for _, text in self._lines()]
        folders_of_rows = [re.split(r"[/\\]", path)[:-1] for path in paths]
        # Folders that all absolute paths share, as in /home/dev/, say nothing about a split.
        num_shared = 0
        if all(os.path.isabs(path) or not is_local(path) for path in paths):
            for names_at_level in zip(*folders_of_rows, strict=False):
                if len(set(names_at_level)) > 1:
                    break
                num_shared += 1
        return [_first_split_among(folders[num_shared:]) for folders in folders_of_rows]

    @functools.cached_property
    def _row_splits(self) -> list[str] | None:
        """Each row's split (empty if its cell names none), or None if the list assigns none."""
        header = self.header
        if header is None:
            return None
        if "split" not in header.indices:
            if not self._folders_are_splits:
                return None
            splits = self.splits_by_folder
            return splits if all(splits) and set(splits) != {"train"} else None
        return [split_named(cell) for cell in self.columns.cells_at(header.indices["split"])]

    def _label_in(self, cells: dict[str, str]) -> str:
        """Return the label of a row, or its labels joined by `LABEL_JOINER`. Raises `BadRow`."""
        if self._heads:
            return LABEL_JOINER.join(
                _label_of_head(head, cells[f"head {head}"]) for head in self._heads
            )
        label = cells.get("label", "")
        return read_labels(label) if self._is_multi_label else label

    def _video_of(self, parser: RowParser, text: str) -> str:
        """Return the path of a row's video, or "" if it may not or cannot be opened."""
        name, _, exists = parser.path(text)
        return resolve(parser.root, name) if exists and is_local(name) else ""

    def _is_allowed(self, video: str, root: str) -> bool:
        """Without `DATA.ALLOW_URLS`, a row may name only local files and the bucket of `root`."""
        return self._allow_urls or is_local(video) or shares_bucket(video, root)

    def _spaces_separate_labels(self, parser: RowParser) -> bool:
        """Whether a label such as `run jump` may mean two labels in this list."""
        if header := parser.header:
            return header.names[header.indices.get("label", 0)] == "labels"
        _, rest, _ = parser.path(self._first_row())
        return not re.search('[,;|\t"]', rest)

    def _choose_parser(self, roots: Sequence[str], split: str) -> tuple[RowParser, int]:
        """Return the parser whose root holds most of the first rows' videos, and their number."""
        header = self.header
        if header and header.names[header.indices["path"]].replace("_", "") == "youtubeid":
            # Only the first folder is searched, as searching the working directory may take hours.
            root = next((root for root in roots if is_folder(root)), roots[0])
            return YoutubeRowParser(header, self._separators, root), 0
        sample = [text for _, text in itertools.islice(self._lines(split), _ROWS_TO_CHOOSE_ROOT)]

        def count_found(parser: RowParser) -> int:
            found = (name for name, _, exists in map(parser.path, sample) if exists)
            return sum(self._is_allowed(name, parser.root) for name in found)

        def best_parser(header: Header | None) -> tuple[RowParser, int]:
            parsers = [RowParser(header, self._separators, root) for root in roots]
            counts = [count_found(parser) for parser in parsers]
            return parsers[counts.index(max(counts))], max(counts)

        parser, num_found = best_parser(header)
        if not header and not num_found:
            indexed_header = self._indexed_header()
            if indexed_header:
                return best_parser(indexed_header)
        return parser, num_found

    def _indexed_header(self) -> Header | None:
        """Recognise rows of `index label path`, in which the first number is never repeated."""
        first_row = self._first_row()
        for separator in self._separators:
            cells = split_cells(first_row, separator)
            if len(cells) < 3 or whole_number(cells[0]) is None:
                continue
            rows = [split_cells(text, separator) for _, text in self._lines()]
            indices = [whole_number(cell_at(row, 0)) for row in rows]
            labels = [whole_number(cell_at(row, 1)) for row in rows]
            pairs = zip(indices, labels, strict=True)
            may_be_start_and_end = all((label or 0) > (index or 0) for index, label in pairs)
            if None not in indices and len(set(indices)) == len(rows) and not may_be_start_and_end:
                return assumed_header(["index", "label", "path"], separator)
        return None

    def _first_row(self) -> str:
        _, text = next(self._lines(), (0, ""))
        return text

    def _lines(self, split: str = "") -> Iterator[tuple[int, str]]:
        """Return the line number and text of each row of `split`, or of all rows.

        A row whose split cannot be read comes with every split, so that it is reported.
        """
        lines = self.columns.row_lines()
        if split and self._row_splits:
            is_wanted = (row_split in (split, "") for row_split in self._row_splits)
            return itertools.compress(lines, is_wanted)
        return lines


def _label_of_head(head: str, cell: str) -> str:
    """Return the full class name of a cell in one of `DATA.LABEL_COLUMNS`. Raises `BadRow`."""
    label = normalize_label(unescape_formula(cell))
    number = whole_number(label)  # A spreadsheet may write 3 as 3.0.
    if number is not None and number >= 0:
        return full_class_name(head, str(number))
    if NOT_A_NAME.fullmatch(label):
        problem = f"{label!r} is not one {head}" if label else f"the row has no {head}"
        raise BadRow(problem, _HEAD_ADVICE)
    return full_class_name(head, label)


def _first_split_among(folders: Sequence[str]) -> str:
    for folder in folders:
        if split := split_named(folder):
            return split
    return ""
