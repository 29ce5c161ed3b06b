"""Builds the `Catalog` of a split from a config, with every check that needs no decoding."""

import itertools
import logging
from collections.abc import Iterator, Sequence

import numpy as np

from slowvid.config import CfgNode
from slowvid.config.defaults.heads import label_columns
from slowvid.config.defaults.models import class_names
from slowvid.config.tasks import task_traits
from slowvid.datasets.catalog.catalog import Catalog
from slowvid.datasets.catalog.classes import (
    Classes,
    classes_of,
    classes_to_train,
    differing_only_in_case,
    resolve_classes,
)
from slowvid.datasets.catalog.group_origins import read_group_origins
from slowvid.datasets.catalog.label_sets import (
    grouped_by_head,
    merge_repeated_rows,
    multi_hot,
    require_every_number_used,
)
from slowvid.datasets.catalog.layout import DatasetLayout
from slowvid.datasets.catalog.listing import NOT_READ, Listing, labels_in
from slowvid.datasets.catalog.shared_groups import LEAKAGE_NOTE, refuse_shared_groups
from slowvid.datasets.catalog.targets import read_targets, target_names
from slowvid.datasets.tables.table import Problems, raise_problems, whole_number
from slowvid.utils.errors import UserError, ignoring_user_errors, some_of, without_secrets

logger = logging.getLogger(__name__)


def load_catalog(
    cfg: CfgNode, split: str, labelled: bool = True, layout: DatasetLayout | None = None
) -> Catalog:
    """Find and check the videos of a split, in lists or class folders. docs/data.md has the rules.

    Args:
        cfg: The config, whose `DATA` options say where the data is.
        split: "train", "val" or "test".
        labelled: If False, labels are neither needed nor checked, and every label is -1.
        layout: Finds the rows of each split. By default this is `DatasetLayout(cfg)`.

    Returns:
        The split's videos, with their class indices or their targets.

    Raises:
        UserError: The split is missing, has mistakes, or shares a group with another split.
    """
    layout = layout or DatasetLayout(cfg)
    listing = layout.require(split)
    classes = targets = None
    output_names: list[str] = []
    labels = np.full(len(listing.names), -1)
    kind = task_traits(cfg).target_kind or "one label"
    if labelled and kind != "numbers":
        classes = _find_classes(cfg, layout, listing)
        output_names = classes.names
        labels, targets = _labels_and_targets(cfg, classes, listing)
    elif labelled and listing.names:
        output_names = target_names(cfg)
        targets = read_targets(listing)

    problems = _problems(cfg, listing, labelled)
    if any(problems):
        # Report on the other lists too, so that one round of corrections is enough.
        for other in _later_splits(cfg, layout, split).values():
            if other.source != listing.source:
                if classes:
                    _labels_and_targets(cfg, classes, other)
                problems += _problems(cfg, other, labelled)
        raise_problems(*problems)
    if len(listing.missing) == len(listing.names):  # DATA.SKIP_MISSING would leave nothing.
        raise_problems(listing.missing_problems)

    # The engine finds training videos in other splits, so only val and test are compared here.
    test = _later_splits(cfg, layout, split).get("test") if split == "val" else None
    warnings = list(listing.warnings)
    is_kept = np.ones(len(labels), bool)
    first_row_of = _first_rows(listing)
    is_repeated = first_row_of != np.arange(len(labels))
    if kind == "several labels" and targets is not None:  # A video may have a row for each label.
        _require_agreeing_rows(cfg, listing, first_row_of)
        merge_repeated_rows(targets, first_row_of)
        is_kept[is_repeated] = False
    elif is_repeated.any():
        videos = _some_videos(listing, np.flatnonzero(is_repeated))
        warnings.append(f"{listing.source} repeats {videos}. Each row counts.")
    if test:
        warnings += _shared_video_warnings(listing, test)
    if classes and split == "train":
        _require_two_classes(classes)
        all_labels = labels if targets is None else _labels_of_all_rows(classes, listing)
        warnings += _class_warnings(classes.names, all_labels)
    if listing.missing:
        examples = some_of(listing.names[row] for row in listing.missing)
        warnings.append(f"{listing.source}: left out {len(listing.missing)} missing: {examples}.")
    for warning in warnings:
        logger.warning(without_secrets(warning))

    if num_extra := listing.num_extra_rows:
        num_videos = len(set(listing.names[:-num_extra]))
        logger.info(
            f"Adding {num_extra} rows of {without_secrets(some_of(layout.folder.extra_lists))} "
            f"to the labels from {num_videos} videos of {without_secrets(listing.source)}."
        )

    is_kept[listing.missing] = False

    def kept(cells: Sequence[str]) -> list[str]:
        return list(itertools.compress(cells, is_kept))

    names = kept(listing.names)
    spans = listing.spans
    uses_group_column = listing.groups and not layout.grouping.pattern
    catalog = Catalog(
        names,
        labels[is_kept],
        output_names,
        listing.root,
        spans=None if spans is None else spans[is_kept],
        groups=kept(listing.groups) if uses_group_column else None,
        targets=None if targets is None else targets[is_kept],
        target_kind=kind,
        columns={name: kept(cells) for name, cells in listing.columns.items()},
    )
    if listing.column_mapping:
        catalog.column_mapping = without_secrets(f"{listing.source} with {listing.column_mapping}")
    catalog.is_extra = (np.arange(len(labels)) >= len(labels) - listing.num_extra_rows)[is_kept]
    catalog.grouping = layout.grouping.fitted_to(names, in_class_folders=listing.from_folders)
    if uses_group_column and cfg.DATA.GROUP_COLUMN == "group":
        catalog.group_origins = read_group_origins(listing.source)
    if cfg.DATA.GROUP_COLUMN not in ("", "group") and not listing.groups:
        raise UserError(
            f"DATA.GROUP_COLUMN needs a list with a header, which {listing.source} is not."
        )
    if split != "train":
        refuse_shared_groups(cfg, layout, split)
    return catalog


def named_classes(
    cfg: CfgNode, layout: DatasetLayout, listing: Listing, by_training: bool = True
) -> Classes | None:
    """Return the classes that `MODEL.CLASS_NAMES` or a class file name, or None if neither does.

    If the class file can be read in two ways, the reading that fits the labels is taken. These are
    the training labels if `by_training` is set and there are any, and else those of `listing`.
    """
    names = class_names(cfg)
    if not layout.class_file:
        return resolve_classes(cfg, Classes(names, "MODEL.CLASS_NAMES")) if names else None

    def labels_in_use() -> set[str]:
        train = None
        if by_training:
            with ignoring_user_errors():  # A test needs no training list.
                train = layout.find("train")
        labelled_rows = train if train and train.names else listing
        labels = {label for joined in labelled_rows.label_codes for label in labels_in(joined)}
        return labels - {NOT_READ}

    reading = layout.class_file.choose(labels_in_use, names, cfg.MODEL.NUM_CLASSES or len(names))
    return resolve_classes(cfg, classes_of(reading, layout.class_file.path))


def _problems(cfg: CfgNode, listing: Listing, labelled: bool) -> list[Problems]:
    """Return the kinds of mistake in a listing that would stop this job."""
    problems = [listing.row_problems]
    if not cfg.DATA.SKIP_MISSING:
        problems.append(listing.missing_problems)
    if labelled:
        problems.append(listing.label_problems)
    return problems


def _later_splits(cfg: CfgNode, layout: DatasetLayout, split: str) -> dict[str, Listing]:
    """Return the rows of the splits that the job would load after `split`."""
    later_splits = []
    if split == "train" and cfg.TRAIN.EVAL_PERIOD:
        later_splits.append("val")
    if split != "test" and cfg.TEST.ENABLE:
        later_splits.append("test")
    listings = {}
    for later_split in later_splits:
        with ignoring_user_errors():  # The error is raised when that split itself is loaded.
            listings[later_split] = layout.require(later_split)
    return listings


def _find_classes(cfg: CfgNode, layout: DatasetLayout, listing: Listing) -> Classes:
    if cfg.MODEL.NUM_CLASSES == 1:
        raise UserError(
            "MODEL.NUM_CLASSES is 1, so every prediction would be right. For a yes-or-no task "
            "set it to 2, with the labels 0 and 1."
        )
    columns = label_columns(cfg)
    if columns and listing.from_folders:
        raise UserError(
            f"DATA.LABEL_COLUMNS needs a list, but {listing.source} has only class folders."
        )
    if classes := named_classes(cfg, layout, listing):
        return grouped_by_head(classes, columns, sorts_numbers=False) if columns else classes
    train = layout.find("train")
    labelled_rows = train if train and train.names else listing
    # The extra lists add no classes, or else a misspelt correction would become one.
    labelled_rows = labelled_rows.original or labelled_rows
    if not task_traits(cfg).has_multi_hot_labels:
        return classes_to_train(cfg, labelled_rows)
    single_labels, _ = labelled_rows.with_row_per_label()
    classes = classes_to_train(cfg, single_labels)
    if labelled_rows.label_problems:  # The caller reports these mistakes, which may hide classes.
        return classes
    if columns:
        return grouped_by_head(classes, columns, sorts_numbers=True)
    if not cfg.MODEL.NUM_CLASSES:
        require_every_number_used(classes, single_labels)
    return classes


def _labels_and_targets(
    cfg: CfgNode, classes: Classes, listing: Listing
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return each row's class index or, where a row has several labels, -1 and its targets."""
    if task_traits(cfg).has_multi_hot_labels:
        return np.full(len(listing.names), -1), multi_hot(classes, listing)
    return classes.label_rows(listing), None


def _labels_of_all_rows(classes: Classes, listing: Listing) -> np.ndarray:
    """Return the class index of every label of every row, as a flat array."""
    single_labels, _ = listing.with_row_per_label()
    return classes.label_rows(single_labels)


def _require_two_classes(classes: Classes) -> None:
    if len(classes.names) < 2:
        raise UserError(
            f"By {classes.origin} there is one class, {classes.names[0]}, and a classifier needs "
            "two. With class folders, DATA.PATH_TO_DATA_DIR is the folder just above them."
        )


def _class_warnings(names: Sequence[str], labels: np.ndarray) -> Iterator[str]:
    videos_per_class = np.bincount(labels, minlength=len(names))
    empty = [names[label] for label in np.flatnonzero(videos_per_class == 0).tolist()]
    if empty:
        yield f"{len(empty)} of {len(names)} classes have no training video: {some_of(empty)}."
    yield from spelling_warnings(names)


def spelling_warnings(names: Sequence[str]) -> Iterator[str]:
    """Yield warnings about class names that may be misspelt labels."""
    if alike := differing_only_in_case(names):
        yield f"These classes differ only in letter case, and are kept apart: {some_of(alike)}."
    numbers = [name for name in names if whole_number(name) is not None]
    if 0 < len(numbers) < len(names):
        yield f"Most labels are names, so these are classes of their own: {some_of(numbers)}."


def _first_rows(listing: Listing) -> np.ndarray:
    """Return, for each row, the index of the first row that has the same video and span."""
    row_keys, spans = listing.path_hashes(), listing.spans
    if spans is not None:
        row_keys = np.column_stack([row_keys, spans.view(np.int64)])
    _, first_rows, key_of_row = np.unique(row_keys, return_index=True, return_inverse=True, axis=0)
    return first_rows[key_of_row.reshape(-1)]


def _require_agreeing_rows(cfg: CfgNode, listing: Listing, first_row_of: np.ndarray) -> None:
    """Raise an error if merging a video's rows would drop a value that the run uses."""
    columns = {name: listing.columns.get(name, []) for name in cfg.METRICS_BY}
    columns[cfg.DATA.GROUP_COLUMN] = listing.groups
    for name, cells in columns.items():
        differing = [row for row, cell in enumerate(cells) if cell != cells[first_row_of[row]]]
        if differing:
            raise UserError(
                f"{listing.source} has several rows, which disagree in the column {name}, for "
                f"{_some_videos(listing, np.array(differing))}. A video's rows become one sample "
                "with all their labels, so give them the same value."
            )


def _shared_video_warnings(validation: Listing, test: Listing) -> Iterator[str]:
    shared_rows = np.flatnonzero(np.isin(validation.path_hashes(), test.path_hashes()))
    if shared_rows.size:
        videos = _some_videos(validation, shared_rows)
        yield f"The val and test splits share {videos}. {LEAKAGE_NOTE}"


def _some_videos(listing: Listing, rows: np.ndarray) -> str:
    return f"{len(rows)} video(s): {some_of(listing.names[row] for row in rows)}"
