"""Adding the rows of `DATA.EXTRA_TRAIN_LIST`, such as corrected predictions, to a training set."""

import math
import os
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from slowvid.config import CfgNode, with_keys
from slowvid.config.origins import is_from_stored_run
from slowvid.config.tasks import task_traits
from slowvid.datasets.catalog.data_folder import DataFolder
from slowvid.datasets.catalog.folders import class_of, find_videos
from slowvid.datasets.catalog.groups import video_key
from slowvid.datasets.catalog.listing import Listing, resolve
from slowvid.datasets.catalog.lists.base import MISSING_VIDEOS_ADVICE, ListReader
from slowvid.datasets.catalog.lists.cells import WHOLE_VIDEO
from slowvid.datasets.catalog.lists.hmdb import is_hmdb_file
from slowvid.datasets.catalog.lists.reader import VideoList
from slowvid.datasets.catalog.lists.times import VideoClock
from slowvid.datasets.identity.copies import prepared_copies
from slowvid.datasets.tables.table import raise_problems
from slowvid.utils.errors import UserError, ignoring_user_errors
from slowvid.utils.files import absolute, is_local

# Tables give times to the millisecond, so less than this is left of a span only by rounding.
_SHORTEST_REST = 0.05
# The tables of `predict` have one of these sets of columns.
_PREDICTED_COLUMNS = ({"start", "end", "score"}, {"prediction_name"}, {"prediction_names"})


class _ListedSpan(NamedTuple):
    """A row of one of the lists that are joined."""

    listing: Listing
    number: int
    span: tuple[float, float]

    @property
    def path(self) -> str:
        return resolve(self.listing.root, self.listing.names[self.number])


def with_corrections_as_extra_list(cfg: CfgNode) -> CfgNode:
    """Move `DATA.TRAIN_LIST` to the extra lists, if it would hide the data folder's own labels.

    That is so for a table of `predict` beside a train.csv or a train folder, and for any table
    about other videos than those in the class folders.
    """
    data, is_addition = cfg.DATA, False
    is_classifier = task_traits(cfg).predicts == "scores"
    reads_lists = cfg.TRAIN.DATASET.lower() == "kinetics" and not cfg.SETS
    if not (data.TRAIN_LIST and data.PATH_TO_DATA_DIR and is_classifier and reads_lists):
        return cfg
    with ignoring_user_errors():  # Reading the list as the training list reports any mistake.
        is_addition = _adds_to_folder(cfg)
    # A job saves its config after this move. So a saved TRAIN_LIST was trained on alone.
    if not is_addition or is_from_stored_run(cfg, "DATA.TRAIN_LIST"):
        return cfg
    extra_lists = [data.TRAIN_LIST, *data.EXTRA_TRAIN_LIST]
    return with_keys(cfg, {"DATA.TRAIN_LIST": "", "DATA.EXTRA_TRAIN_LIST": extra_lists})


def _adds_to_folder(cfg: CfgNode) -> bool:
    folder = DataFolder(cfg)
    path = folder.named_file("TRAIN_LIST")
    own_labels = folder.found_lists["train"] or folder.split_folders.get("train")
    if not folder.can_be_listed or path == own_labels or is_hmdb_file(path):
        return False
    reader = VideoList(path, cfg)
    if not reader.header or reader.splits:
        return False
    if own_labels:
        return any(columns <= reader.columns.names for columns in _PREDICTED_COLUMNS)
    if folder.has_val_or_test_list or folder.split_folders:
        return False
    listing = reader.read(folder.video_roots(path, "train"))
    if len(listing.missing) == len(listing.names):  # Its paths may be meant for the folder.
        return False
    inside = os.path.join(os.path.realpath(folder.path), "")
    for name in set(listing.names):
        video = resolve(listing.root, name)
        if video.startswith(f"{folder.path}/") or os.path.realpath(video).startswith(inside):
            return False
    return any(map(class_of, find_videos(folder.path, cfg.OUTPUT_DIR)))


def read_extra_lists(
    readers: Sequence[ListReader], folder: DataFolder, needs_labels: bool
) -> list[Listing]:
    """Read each of the extra lists, and raise an error for the mistakes in their rows."""
    listings = []
    for reader in readers:
        if needs_labels and _lacks_label_column(reader):
            raise UserError(
                f"DATA.EXTRA_TRAIN_LIST: {reader.path} has no label column. Name it label. In a "
                "regression table of `predict`, the column to correct and rename is score_0."
            )
        if reader.splits - {"train"}:
            raise UserError(
                f"{reader.path} marks rows for validation or the test, but all rows of "
                "DATA.EXTRA_TRAIN_LIST are trained on. Delete those rows."
            )
        # `predict` writes paths as they were typed, so they may start at the working directory.
        roots = folder.video_roots(reader.path, "train")
        if is_local(reader.path):
            roots += [os.path.dirname(reader.path), absolute(".")]
        listing = reader.read(list(dict.fromkeys(roots)))
        raise_problems(listing.row_problems, listing.label_problems)
        if not listing.names:
            raise UserError(f"DATA.EXTRA_TRAIN_LIST: {reader.path} holds no videos.")
        listings.append(listing)
    return listings


def _lacks_label_column(reader: ListReader) -> bool:
    """Its rows would have no label, which in multi-label data means that no class is present."""
    if not isinstance(reader, VideoList) or not reader.header:
        return False
    return not any(key.startswith(("label", "head ", "target ")) for key in reader.header.indices)


def use_paths_of_data(extra_lists: Sequence[Listing], splits: Sequence[Listing]) -> None:
    """Make corrections name the data's own file, where one is a prepared copy of the other."""
    own_paths = sorted({resolve(split.root, name) for split in splits for name in split.names})
    for extra in extra_lists:
        paths = [resolve(extra.root, name) for name in extra.names]
        own_path_of = dict(prepared_copies(set(paths), own_paths))
        own_path_of |= {copy: original for original, copy in prepared_copies(own_paths, set(paths))}
        extra.names = [
            own_path_of.get(path, name) for path, name in zip(paths, extra.names, strict=True)
        ]


def with_extra_rows(base: Listing, extra_lists: Sequence[Listing], clock: VideoClock) -> Listing:
    """Return the rows of all lists. Where two lists label the same moment, the later one holds."""
    rows = _rows_of(base)
    for extra in extra_lists:
        if extra.groups and not base.groups:
            raise UserError(
                f"{extra.source} has a group column, but {base.source} has none. Give both of "
                "them that column, or neither."
            )
        rows = _without_corrected_parts(rows, _rows_of(extra), clock) + _rows_of(extra)

    joined = Listing(base.source, base.root, base.from_folders, MISSING_VIDEOS_ADVICE)
    joined.label_codes = dict(base.label_codes)
    joined.row_problems, joined.label_problems = base.row_problems, base.label_problems
    joined.spaces_separate_labels = base.spaces_separate_labels
    joined.decimal_mark, joined.column_mapping = base.decimal_mark, base.column_mapping
    joined.warnings = [warning for listing in (base, *extra_lists) for warning in listing.warnings]
    joined.original = base
    joined.num_extra_rows = sum(row.listing is not base for row in rows)
    # A row's "line" is its position in `rows`, through which messages find its own list.
    joined.place_of_line = lambda position: rows[position].listing.at(rows[position].number)
    labels = {id(listing): list(listing.label_codes) for listing in (base, *extra_lists)}
    missing = {id(listing): set(listing.missing) for listing in (base, *extra_lists)}
    has_spans = any(row.span != WHOLE_VIDEO for row in rows)
    base_row_of = {video_key(row.path): row.number for row in _rows_of(base)}
    for position, row in enumerate(rows):
        listing, number = row.listing, row.number
        name = listing.names[number]
        # A corrected video keeps its name and its group, so that it stays with its recording.
        base_row = number if listing is base else base_row_of.get(video_key(row.path))
        if base_row is not None:
            name = base.names[base_row]
        elif is_local(name):
            name = absolute(row.path)
        label = labels[id(listing)][listing.codes[number]]
        joined.add(name, label, position, exists=number not in missing[id(listing)])
        if has_spans:
            joined.times.extend(row.span)
        if listing.groups:
            joined.groups.append(listing.groups[number])
        elif base.groups:
            joined.groups.append(video_key(name) if base_row is None else base.groups[base_row])
        joined.targets += listing.targets[number : number + 1]
        for column in base.columns:
            cells = listing.columns.get(column)
            joined.columns.setdefault(column, []).append(cells[number] if cells else "")
    return joined


def _rows_of(listing: Listing) -> list[_ListedSpan]:
    spans = [WHOLE_VIDEO] * len(listing.names) if listing.spans is None else listing.spans.tolist()
    return [_ListedSpan(listing, number, (start, end)) for number, (start, end) in enumerate(spans)]


def _without_corrected_parts(
    rows: Sequence[_ListedSpan], corrections: Sequence[_ListedSpan], clock: VideoClock
) -> list[_ListedSpan]:
    """Take the times that `corrections` label out of earlier `rows` of the same videos."""
    corrected_spans = defaultdict(list)
    for correction in corrections:
        corrected_spans[video_key(correction.path)].append(correction.span)
    kept = []
    for row in rows:
        corrected = corrected_spans.get(video_key(row.path), ())
        parts = uncorrected_parts(row.path, row.span, corrected, clock)
        kept += [row._replace(span=part) for part in parts]
    return kept


def uncorrected_parts(
    path: str,
    span: tuple[float, float],
    corrected_spans: Sequence[tuple[float, float]],
    clock: VideoClock,
) -> list[tuple[float, float]]:
    """Return the parts of a video's span that no correction covers. Its end may be infinite."""
    parts = [span]
    for corrected in corrected_spans:
        parts = [rest for part in parts for rest in _outside(part, corrected)]
    if parts != [span] and any(end == math.inf for _, end in parts):
        # The video may be over when the last correction ends.
        duration = clock.duration(path) or math.inf
        parts = [(start, end) for start, end in parts if duration - start > _SHORTEST_REST]
    return parts


def _outside(span: tuple[float, float], other: tuple[float, float]) -> list[tuple[float, float]]:
    """Return what is left of `span` before and after `other`."""
    (start, end), (other_start, other_end) = span, other
    if other_end <= start or end <= other_start:
        return [span]
    parts = [(start, other_start), (other_end, end)]
    return [(first, last) for first, last in parts if first + _SHORTEST_REST < last]
