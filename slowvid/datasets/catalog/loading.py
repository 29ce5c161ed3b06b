"""From a config to a catalog, with every check that needs no decoding."""

import itertools
import logging
from collections.abc import Iterator, Sequence

import numpy as np

from slowvid.config import CfgNode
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
from slowvid.datasets.catalog.layout import DatasetLayout
from slowvid.datasets.catalog.listing import NOT_READ, Listing
from slowvid.datasets.catalog.shared_groups import refuse_shared_groups
from slowvid.datasets.catalog.targets import read_targets, target_names
from slowvid.datasets.tables.table import Problems, raise_problems, whole_number
from slowvid.utils.errors import UserError, ignoring_user_errors, some_of, without_secrets

logger = logging.getLogger(__name__)


def load_catalog(
    cfg: CfgNode, split: str, labelled: bool = True, layout: DatasetLayout | None = None
) -> Catalog:
    """Find and check the videos of "train", "val" or "test". docs/data.md has the rules.

    Without `labelled`, labels are neither needed nor checked.
    """
    layout = layout or DatasetLayout(cfg)
    listing = layout.require(split)
    has_targets = task_traits(cfg).target_kind == "numbers"
    targets = read_targets(listing) if labelled and has_targets and listing.names else None
    classes = _find_classes(cfg, layout, listing) if labelled and not has_targets else None
    labels = classes.label_rows(listing) if classes else np.full(len(listing.names), -1)
    if any(problems := _problems(cfg, listing, labelled)):
        # Report on the other lists too, so that one round of corrections is enough.
        for other in _other_splits(cfg, layout, split).values():
            if other.source != listing.source:
                if classes:
                    classes.label_rows(other)
                problems += _problems(cfg, other, labelled)
        raise_problems(*problems)
    if len(listing.missing) == len(listing.names):
        raise_problems(listing.missing_problems)

    # The engine refuses a training video in another split, so only this pair is left to compare.
    test = _other_splits(cfg, layout, split).get("test") if split == "val" else None
    warnings = [*listing.warnings, *_repeats(listing, test)]
    if classes and split == "train":
        _check_class_count(classes)
        warnings += _class_doubts(classes, labels)
    if listing.missing:
        examples = some_of(listing.names[row] for row in listing.missing)
        warnings.append(f"{listing.source}: left out {len(listing.missing)} missing: {examples}.")
    for warning in warnings:
        logger.warning(without_secrets(warning))

    kept = np.ones(len(labels), bool)
    kept[listing.missing] = False
    names = list(itertools.compress(listing.names, kept))
    spans = None if (times := listing.spans) is None else times[kept]
    has_groups = listing.groups and not layout.grouping.pattern
    catalog = Catalog(
        names,
        labels[kept],
        classes.names if classes else target_names(cfg) if targets is not None else [],
        listing.root,
        spans=spans,
        groups=list(itertools.compress(listing.groups, kept)) if has_groups else None,
        targets=None if targets is None else targets[kept],
    )
    catalog.grouping = layout.grouping.among(names, in_class_folders=listing.from_folders)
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
        return labelled_rows.label_codes.keys() - {"", NOT_READ}

    reading = layout.class_file.choose(labels_in_use, names, cfg.MODEL.NUM_CLASSES or len(names))
    return resolve_classes(cfg, classes_of(reading, layout.class_file.path))


def _problems(cfg: CfgNode, listing: Listing, labelled: bool) -> list[Problems]:
    missing = [] if cfg.DATA.SKIP_MISSING else [listing.missing_problems]
    return [listing.row_problems, *missing, *([listing.label_problems] if labelled else [])]


def _other_splits(cfg: CfgNode, layout: DatasetLayout, split: str) -> dict[str, Listing]:
    """Return the splits that the job would load after this one."""
    used = {
        "val": cfg.TRAIN.EVAL_PERIOD,
        "test": cfg.TEST.ENABLE,
    }
    compared = {"train": ("val", "test"), "val": ("test",), "test": ()}[split]
    others = {}
    for name in filter(used.get, compared):
        with ignoring_user_errors():  # It is raised when that split itself is loaded.
            others[name] = layout.require(name)
    return others


def _find_classes(cfg: CfgNode, layout: DatasetLayout, listing: Listing) -> Classes:
    if cfg.MODEL.NUM_CLASSES == 1:
        raise UserError(
            "MODEL.NUM_CLASSES is 1, so every prediction would be right. For a yes-or-no task "
            "set it to 2, with the labels 0 and 1."
        )
    if classes := named_classes(cfg, layout, listing):
        return classes
    train = layout.find("train")
    return classes_to_train(cfg, train if train and train.names else listing)


def _check_class_count(classes: Classes) -> None:
    if len(classes.names) < 2:
        raise UserError(
            f"By {classes.origin} there is one class, {classes.names[0]}, and a classifier needs "
            "two. With class folders, DATA.PATH_TO_DATA_DIR is the folder just above them."
        )


def _class_doubts(classes: Classes, labels: np.ndarray) -> Iterator[str]:
    names = classes.names
    empty = [names[i] for i in np.flatnonzero(np.bincount(labels, minlength=len(names)) == 0)]
    if empty:
        yield f"{len(empty)} of {len(names)} classes have no training video: {some_of(empty)}."
    yield from spelling_doubts(names)


def spelling_doubts(names: Sequence[str]) -> Iterator[str]:
    if alike := differing_only_in_case(names):
        yield f"These classes differ only in letter case, and are kept apart: {some_of(alike)}."
    numbers = [name for name in names if whole_number(name) is not None]
    if 0 < len(numbers) < len(names):
        yield f"Most labels are names, so these are classes of their own: {some_of(numbers)}."


def _repeats(listing: Listing, test: Listing | None) -> Iterator[str]:
    videos = rows = listing.path_hashes()
    if (spans := listing.spans) is not None:
        rows = np.column_stack([videos, spans.view(np.int64)])
    first_rows = np.unique(rows, return_index=True, axis=0)[1]
    if (again := np.delete(np.arange(len(rows)), first_rows)).size:
        yield f"{listing.source} repeats {_some_videos(listing, again)}. Each row counts."
    if test and (both := np.flatnonzero(np.isin(videos, test.path_hashes()))).size:
        yield (
            f"The val and test splits share {_some_videos(listing, both)}. "
            "Scores on them will be too good."
        )


def _some_videos(listing: Listing, rows: np.ndarray) -> str:
    return f"{len(rows)} video(s): {some_of(listing.names[row] for row in rows)}"
