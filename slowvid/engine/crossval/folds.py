"""Splitting a whole data set into folds, and writing each fold's train, val and test lists."""

import csv
import json
import math
import os
import tempfile
import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from slowvid.config import CfgNode, with_classes, with_keys
from slowvid.config.defaults.models import class_names
from slowvid.config.fingerprint import SPLIT_KEYS, values_in
from slowvid.config.origins import is_from_stored_run, record_as_default
from slowvid.config.stored_tables import with_tables_of_stored_run
from slowvid.data_tools.prepare import ORIGINAL_DATA_KEYS
from slowvid.datasets import Kinetics, VideoDataset, build_dataset, dataset_class
from slowvid.datasets.catalog.catalog import Catalog
from slowvid.datasets.catalog.classes import with_classes_of_run
from slowvid.datasets.catalog.extra_lists import uncorrected_parts
from slowvid.datasets.catalog.group_origins import GroupOrigins, write_group_origins
from slowvid.datasets.catalog.groups import group_key, merge_groups, video_key
from slowvid.datasets.catalog.layout import DatasetLayout, typed_split_options
from slowvid.datasets.catalog.lists.times import VideoClock
from slowvid.datasets.catalog.lists.writer import ListRow, write_list
from slowvid.datasets.catalog.splitting import copy_links
from slowvid.datasets.catalog.stratified_split import SPLITS, SplitRule, split_videos
from slowvid.engine.job.clip_length import clip_seconds
from slowvid.models.spec import with_model_input
from slowvid.runs.files import CONFIG_FILE, FOLD_LISTS_FOLDER, fold_folder
from slowvid.utils.errors import UserError, some_of
from slowvid.utils.files import inert_path, is_local, read_text

# A data set that defines one of these methods may do things that a plain list cannot repeat.
_METHODS_OF_CUSTOM_DATASETS = ("open", "__getitem__", "label_of", "build_pipeline")


class AllVideos(NamedTuple):
    """The videos of every split of a data set, each listed once."""

    #: The paths are relative to `root`. Spans of one file, and copies of a file, share a group.
    rows: list[ListRow]
    root: str
    class_names: list[str]
    #: Whether the data names groups, all by the same rule. If not, each video is a group.
    has_groups: bool
    #: How the rows' groups were found.
    group_origins: GroupOrigins
    #: `DATA.CLIP_SECONDS` for every fold, or 0 if each fold finds its own.
    clip_seconds: float = 0


def all_videos(cfg: CfgNode) -> AllVideos:
    """Read the train, val and test splits of the config's data set, and pool their videos."""
    _require_one_plain_dataset(cfg)
    if "DATA.TEST_FRACTION" in typed_split_options(cfg) and not _has_begun_with(
        cfg, "DATA.TEST_FRACTION"
    ):
        raise UserError(
            "DATA.TEST_FRACTION has no effect in crossval, which tests every video once. Remove "
            "it. --folds decides the size of each test."
        )
    cfg, catalogs = _read_catalogs(cfg)
    Catalog.pool_groups(catalogs)
    rows_by_clip: dict[Any, ListRow] = {}
    group_links = []
    for catalog in catalogs:
        for index in range(len(catalog)):
            row = ListRow(catalog.path(index), catalog, index, catalog.group(index))
            rows_by_clip.setdefault((row.path, row.span), row)
            # A row that a correction replaces may be the only one that knows the video's group.
            group_links.append((row.path, group_key(row.group or "")))
    rows = _with_corrections_applied(list(rows_by_clip.values()), VideoClock(cfg))
    if not all(is_local(row.path) for row in rows):
        raise UserError("crossval takes local videos alone. `slowvid prepare` makes a local copy.")

    # Merge groups that share a file or a copy of a file. One path stands for each merged group.
    paths = list(dict.fromkeys(row.path for row in rows))
    representative_of = merge_groups(paths, [*group_links, *copy_links(paths, paths)])
    group_of = {row.path: row.group for row in rows}

    root = os.path.commonpath([row.catalog.root for row in rows])
    merged_rows = [
        row._replace(
            path=inert_path(os.path.relpath(row.path, root)),
            group=group_of[representative_of[row.path]],
        )
        for row in rows
    ]
    origins = _group_origins(catalogs, rows, merged_rows)
    # Corrections must not change the window, but a fold's lists do not tell them from other rows.
    needs_window = catalogs[0].is_extra.any() and not cfg.DATA.CLIP_SECONDS
    window = clip_seconds(cfg, catalogs[0]) if needs_window else 0
    return AllVideos(merged_rows, root, class_names(cfg), _has_groups(catalogs), origins, window)


def test_folds(rows: Sequence[ListRow], num_folds: int, seed: int) -> list[set[int]]:
    """Return, for each fold, the indices of the rows that it tests. No group is in two folds."""
    from sklearn.model_selection import GroupKFold, StratifiedGroupKFold

    labels = [row.catalog.label(row.number) for row in rows]
    groups = [row.group for row in rows]
    num_groups_by_label = Counter(label for label, _ in set(zip(labels, groups, strict=True)))
    labels_with_one_group = [label for label, count in num_groups_by_label.items() if count < 2]
    if len(set(groups)) < num_folds or labels_with_one_group:
        names = [rows[0].catalog.class_names[label] for label in labels_with_one_group]
        single_groups = f", and one of {some_of(names)}" if names else ""
        raise UserError(
            f"{num_folds} folds need as many groups, and two for each class. There are "
            f"{len(set(groups))}{single_groups}. Lower --folds or, if sub-folders and names do not "
            "tell recordings, set DATA.AUTO_GROUPS False."
        )
    # StratifiedGroupKFold raises an error if every class has fewer videos than there are folds.
    can_stratify = max(Counter(labels).values()) >= num_folds
    splitter_class = StratifiedGroupKFold if can_stratify else GroupKFold
    with warnings.catch_warnings(action="ignore"):
        splitter = splitter_class(num_folds, shuffle=True, random_state=seed)
        return [set(test.tolist()) for _, test in splitter.split(labels, labels, groups)]


def write_fold(folder: str, videos: AllVideos, tested: set[int], rule: SplitRule) -> list[str]:
    """Write the lists of one fold.

    Args:
        folder: The output folder of the fold's run.
        videos: The whole data set.
        tested: The indices of the rows that the fold tests.
        rule: How to split the other rows into training and validation.

    Returns:
        The command-line overrides, `KEY VALUE KEY VALUE ...`, that make a run use these lists.
    """
    # Several rows may be spans of one file, so the index makes each row's name unique.
    untested = {
        f"{row.path} {index}/": row for index, row in enumerate(videos.rows) if index not in tested
    }
    groups = {name: f"{row.group}/" for name, row in untested.items()}

    def label_of(name: str) -> str:
        row = untested[name]
        return str(row.catalog.label(row.number))

    names_by_split = split_videos(list(untested), rule._replace(test_fraction=0), label_of, groups)
    rows_by_split = {
        "train": [untested[name] for name in names_by_split["train"]],
        "val": [untested[name] for name in names_by_split["val"]],
        "test": [videos.rows[index] for index in sorted(tested)],
    }
    lists_folder = os.path.join(folder, FOLD_LISTS_FOLDER)
    for split, rows in rows_by_split.items():
        if rows:
            _write_or_verify(os.path.join(lists_folder, f"{split}.csv"), rows, videos.class_names)
    write_group_origins(lists_folder, {f"{split}.csv": videos.group_origins for split in SPLITS})

    options = {f"DATA.{key}": value for key, value in ORIGINAL_DATA_KEYS.items()}
    options |= {
        "DATA.PATH_TO_DATA_DIR": lists_folder,
        "DATA.PATH_PREFIX": videos.root,
        "OUTPUT_DIR": folder,
        "TRAIN.DATASET": "kinetics",
        "VAL.DATASET": "kinetics",
        "TEST.DATASET": "kinetics",
        "MODEL.CLASS_NAMES": json.dumps(videos.class_names, ensure_ascii=False),
    }
    if videos.clip_seconds:
        options["DATA.CLIP_SECONDS"] = videos.clip_seconds
    overrides = []
    for key, value in options.items():
        overrides += [key, str(value)]
    return overrides


def _require_one_plain_dataset(cfg: CfgNode) -> None:
    """Raise an error unless plain lists of videos can stand in for the config's data set."""
    train_class = dataset_class(cfg, "train")
    is_plain = isinstance(train_class, type) and issubclass(train_class, VideoDataset)
    if is_plain:
        subclasses = set(train_class.__mro__) - set(VideoDataset.__mro__)
        defined_names = {name for subclass in subclasses for name in vars(subclass)}
        is_plain = defined_names.isdisjoint(_METHODS_OF_CUSTOM_DATASETS)
    other_datasets = {cfg.VAL.DATASET, cfg.TEST.DATASET} - {None, cfg.TRAIN.DATASET}
    if not is_plain or cfg.SETS or other_datasets:
        raise UserError(
            "crossval takes one list or folder of labelled videos: no SETS or frame lists."
        )


def _read_catalogs(cfg: CfgNode) -> tuple[CfgNode, list[Catalog]]:
    """Return the config with its class names, and the catalog of each split that exists."""
    is_kinetics = dataset_class(cfg, "train") is Kinetics
    without_splitting = {
        "DATA.VAL_FRACTION": 0.0,
        "DATA.TEST_FRACTION": 0.0,
        "DATA.ALLOW_OVERLAP": True,
        "TRAIN.EVAL_PERIOD": 0,
        "TEST.ENABLE": False,
    }
    cfg = with_keys(with_model_input(cfg), without_splitting)
    record_as_default(cfg, SPLIT_KEYS)  # They shape the folds, even if the data has splits.
    if cfg.DATA.GROUP_PATTERN and _has_begun(cfg):
        # An earlier release may have begun the folds, and let the pattern replace a group column.
        cfg = with_keys(cfg, {"DATA.GROUP_COLUMN": ""})
    cfg = with_tables_of_stored_run(cfg, fold_folder(cfg.OUTPUT_DIR, 1))
    cfg = with_classes_of_run(cfg, _classes_of_first_fold(cfg))
    catalogs = []
    for split in SPLITS:
        if is_kinetics and split != "train":  # A user's folder need not have the other splits.
            listing = DatasetLayout(cfg).find(split)
            if not (listing and listing.names):
                continue
        dataset: Any = build_dataset(cfg, split)
        cfg = with_classes(cfg, dataset.class_names)
        catalogs.append(dataset.catalog)
    return cfg, catalogs


def _with_corrections_applied(rows: Sequence[ListRow], clock: VideoClock) -> list[ListRow]:
    """Take the times that `DATA.EXTRA_TRAIN_LIST` labels out of the other rows.

    The training split has had this done already, but a correction may be of any split's video.
    """

    def bounds_of(row: ListRow) -> tuple[float, float]:
        start, end = row.span or (0.0, None)
        return start, math.inf if end is None else end

    corrected_spans = defaultdict(list)
    for row in rows:
        if row.catalog.is_extra[row.number]:
            corrected_spans[video_key(row.path)].append(bounds_of(row))
    kept = []
    for row in rows:
        corrected = corrected_spans.get(video_key(row.path))
        if not corrected or row.catalog.is_extra[row.number]:
            kept.append(row)
            continue
        for start, end in uncorrected_parts(row.path, bounds_of(row), corrected, clock):
            kept.append(row._replace(part=(start, None if end == math.inf else end)))
    return kept


def _has_groups(catalogs: Sequence[Catalog]) -> bool:
    """Return whether the data names groups, and every split has a rule for each kind of group."""
    groups_by_split = [catalog.named_groups() for catalog in catalogs]
    kinds = {kind for named in groups_by_split for _, kind in named.groups} - {"videos"}
    return bool(kinds) and all(kinds <= named.rules.keys() for named in groups_by_split)


def _group_origins(
    catalogs: Sequence[Catalog], rows: Sequence[ListRow], merged_rows: Sequence[ListRow]
) -> GroupOrigins:
    """Describe the groups of `merged_rows`, which are the `rows` after groups were merged."""
    named = {catalog: catalog.named_groups() for catalog in catalogs}
    rules = set.intersection(*(set(groups.rules.items()) for groups in named.values()))
    groups_and_kinds = []
    for row, merged_row in zip(rows, merged_rows, strict=True):
        group = merged_row.group or ""
        _, kind = named[row.catalog].groups[row.number]
        groups_and_kinds.append((group, kind))
        if kind != "videos" and group_key(group) != group_key(row.group or ""):
            rules.clear()  # A checkpoint will lack this group's name, so no test can rule it out.
    return GroupOrigins.of(groups_and_kinds, dict(sorted(rules)))


def _has_begun(cfg: CfgNode) -> bool:
    """Tell whether the first fold of this cross-validation has started to train."""
    return os.path.isfile(os.path.join(fold_folder(cfg.OUTPUT_DIR, 1), CONFIG_FILE))


def _has_begun_with(cfg: CfgNode, key: str) -> bool:
    """Tell whether the first fold has started to train with the config's value of an option."""
    return is_from_stored_run(with_keys(cfg, {"OUTPUT_DIR": fold_folder(cfg.OUTPUT_DIR, 1)}), key)


def _classes_of_first_fold(cfg: CfgNode) -> list[str]:
    """Return the class order of a cross-validation that has begun, so that a restart keeps it."""
    path = os.path.join(fold_folder(cfg.OUTPUT_DIR, 1), CONFIG_FILE)
    options = values_in(read_text(path), path) if os.path.isfile(path) else {}
    return [str(name) for name in options.get("MODEL.CLASS_NAMES", [])]


def _write_or_verify(path: str, rows: Sequence[ListRow], names: Sequence[str]) -> None:
    """Write a list, or raise an error if a different list is there, which a run may have used.

    The columns after `group` are only read by metrics, and so may have changed.
    """
    if os.path.isfile(path):
        with tempfile.TemporaryDirectory() as scratch:
            new_path = os.path.join(scratch, "list.csv")
            write_list(new_path, rows, names)
            if _cells_up_to_group(new_path) != _cells_up_to_group(path):
                raise UserError(
                    f"{path} is of other videos, groups or folds. Choose another OUTPUT_DIR."
                )
    write_list(path, rows, names)


def _cells_up_to_group(path: str) -> list[list[str]]:
    with open(path, encoding="utf-8", errors="surrogateescape", newline="") as file:
        rows = list(csv.reader(file))
    width = rows[0].index("group") + 1 if rows and "group" in rows[0] else None
    return [row[:width] for row in rows]
