"""Splits class folders, or a single list, that come without splits, and saves the result.

A run keeps its split in OUTPUT_DIR/splits. Later jobs reuse that file, so that neither added videos
nor another seed can move a training video into the test set.
"""

import contextlib
import hashlib
import json
import logging
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

from slowvid.checkpoint.seen_data import SeenData
from slowvid.config import CfgNode, config_for_set
from slowvid.config.defaults.loader import split_option
from slowvid.datasets.catalog.folders import class_of
from slowvid.datasets.catalog.groups import Grouping, group_key, merge_groups, video_key
from slowvid.datasets.catalog.listing import Listing, labels_in, resolve
from slowvid.datasets.catalog.stratified_split import (
    SPLITS,
    SplitRule,
    TooFewGroupsError,
    rarest_classes,
    split_videos,
)
from slowvid.datasets.identity.content import (
    deduplication_keys,
    find_known,
    identify_many,
    text_hashes,
)
from slowvid.utils.errors import UserError, some_of, without_secrets
from slowvid.utils.files import (
    atomic_write,
    is_file,
    is_folder,
    is_store,
    pathmgr,
    read_text,
    shares_bucket,
)

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
#: The options under `DATA` that say where a dataset is.
PLACE_KEYS = ("PATH_TO_DATA_DIR", "TRAIN_LIST", "VAL_LIST", "TEST_LIST")


class SavedSplit(NamedTuple):
    """The content of a file in OUTPUT_DIR/splits."""

    path: str
    #: The videos in "train", "val" and "test".
    splits: dict[str, list[str]]
    #: The folder or list that was split. Empty if the file does not say.
    root: str
    #: None if the file does not say.
    rule: SplitRule | None


class ExtendedSplits:
    """Saved splits, extended by the videos that were added since, for a run that starts afresh.

    They are saved only once the new run is accepted: until then, the earlier run may be resumed.
    """

    def __init__(self) -> None:
        self.by_path: dict[str, SavedSplit] = {}
        #: What the run's starting weights have seen. A split puts their training data in training.
        self.seen_before = SeenData()

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Let datasets that are built inside this context include the added videos."""
        token = _extended_splits.set(self)
        try:
            yield
        finally:
            _extended_splits.reset(token)

    def save(self) -> None:
        for split in self.by_path.values():
            _save(split)


# This is a context variable because a dataset is built from a config and a split's name alone.
_extended_splits: ContextVar[ExtendedSplits | None] = ContextVar("extended_splits", default=None)


class Splitter(NamedTuple):
    """Reuses the split that a run has saved, or makes a split and saves it under `output_dir`."""

    rule: SplitRule
    output_dir: str
    #: The run whose checkpoint is tested or, if `training`, fine-tuned.
    earlier_run: str = ""
    training: bool = True
    grouping: Grouping = Grouping()
    #: Whether to stratify by label. False for regression targets.
    by_class: bool = True
    #: Whether a row may have several labels. A video is then stratified by its rarest class.
    has_label_sets: bool = False
    #: `DATA.ALLOW_OVERLAP`.
    allows_overlap: bool = False
    #: Whether too few groups for validation or the test are an error. Otherwise those stay empty.
    needs_every_split: bool = True

    def split_folders(self, root: str, names: Sequence[str]) -> dict[str, Listing]:
        """Split the videos in the class folders below `root`. `names` are relative to `root`."""
        grouping = self.grouping.fitted_to(names, in_class_folders=True)
        links = ((name, grouping(name)[0]) for name in names)
        stratum_of = class_of if self.by_class else _no_class
        trained_on = self._trained_on(root, names, map(grouping.by_name, names))
        splits, warnings = self._assign(root, root, names, stratum_of, links, trained_on)
        present = set(names)
        advice = "Put them back, set DATA.SKIP_MISSING True, or choose another OUTPUT_DIR."
        listings = {}
        for split in SPLITS:
            listings[split] = Listing(root, root, from_folders=True, missing_advice=advice)
            for name in splits[split]:
                listings[split].add(name, class_of(name), exists=name in present)
        listings["train" if self.training else "test"].warnings += warnings
        return listings

    def split_list(self, all_rows: Listing) -> dict[str, Listing]:
        """Split a list, keeping the rows of one video together.

        The result is empty for a job that only tests and finds no saved split, because its
        checkpoint may have been trained on all rows.
        """
        source = without_secrets(all_rows.source)
        row_videos = [video_key(name) for name in all_rows.names]
        label_of_video = self._strata(row_videos, all_rows)
        videos = list(label_of_video)
        if not self.training and not any(self._saved_splits(source, videos)):
            return {}
        grouping = self.grouping.fitted_to(all_rows.names, in_class_folders=all_rows.from_folders)
        row_groups = (group for group, _ in all_rows.row_groups(grouping))
        links = zip(row_videos, row_groups, strict=True)
        stratum_of = label_of_video.__getitem__ if self.by_class else _no_class
        # A checkpoint records groups under the names that they have before any merging.
        unmerged_groups = all_rows.row_groups(self.grouping)
        trained_names = self._trained_on(all_rows.root, all_rows.names, unmerged_groups)
        trained_on = {video_key(name) for name in trained_names}
        splits, warnings = self._assign(
            source, all_rows.root, videos, stratum_of, links, trained_on
        )
        listings = {}
        for split in SPLITS:
            members = set(splits[split])
            rows = (row for row, video in enumerate(row_videos) if video in members)
            listings[split] = all_rows.subset(rows)
        listings["train" if self.training else "test"].warnings += all_rows.warnings + warnings
        return listings

    def _strata(self, row_videos: Sequence[str], all_rows: Listing) -> dict[str, str]:
        """Return the class by which each video is stratified. `row_videos` has each row's video."""
        labels = list(all_rows.label_codes)
        labels_of_video: dict[str, set[str]] = {}
        for video, code in zip(row_videos, all_rows.codes, strict=True):
            row_labels = labels_in(labels[code]) if self.has_label_sets else [labels[code]]
            labels_of_video.setdefault(video, set()).update(row_labels)
        if self.has_label_sets:
            strata = rarest_classes(list(labels_of_video.values()), pooled_name="")
            return dict(zip(labels_of_video, strata, strict=True))
        # All videos with spans of several classes are split as one class, "".
        return {
            video: min(video_labels) if len(video_labels) == 1 else ""
            for video, video_labels in labels_of_video.items()
        }

    def _trained_on(
        self, folder: str, names: Sequence[str], groups: Iterable[tuple[str, str]]
    ) -> set[str]:
        """Return the videos that the starting weights were trained on, or whose group they were.

        `names` start at `folder`, and `groups` has the name and the kind of each video's group.
        """
        fresh_start = _extended_splits.get()
        if not (fresh_start and self.training) or self.allows_overlap:
            return set()
        seen = fresh_start.seen_before
        indices = []
        if seen.videos.size:
            paths = [resolve(folder, name) for name in names]
            identities = identify_many(lambda index: [paths[index]], range(len(paths)))
            indices += find_known(identities, seen.videos).tolist()
        if seen.groups.size:
            group_hashes = text_hashes(group_key(group) for group, _ in groups)
            indices += np.flatnonzero(np.isin(group_hashes, seen.groups)).tolist()
        return {names[index] for index in indices}

    def _saved_splits(
        self, source: str, names: Sequence[str]
    ) -> tuple[SavedSplit | None, SavedSplit | None]:
        """Return the splits of these videos that this run and the earlier run have saved."""
        return (
            _find_saved_split(self.output_dir, source, names, self.rule),
            _find_saved_split(self.earlier_run, source, names, self.rule),
        )

    def _assign(
        self,
        source: str,
        folder: str,
        names: Sequence[str],
        class_of: Callable[[str], str],
        links: Iterable[tuple[str, str]],
        trained_on: Collection[str],
    ) -> tuple[dict[str, list[str]], list[str]]:
        """Assign each video to a split, and save the result if this run has no split yet.

        Args:
            source: The folder or list that is split.
            folder: The folder at which `names` start.
            names: The distinct videos.
            class_of: Gives the class by which a video is stratified.
            links: Pairs of a video and a group that it is in.
            trained_on: The videos that go to training, unless the earlier run has split them.

        Returns:
            The videos in each split, and warnings for the user.
        """
        rule, training = self.rule, self.training
        of_this_run, of_earlier_run = self._saved_splits(source, names)
        if of_this_run and training and of_this_run.rule not in (None, rule):
            raise UserError(
                f"{of_this_run.path} splits these videos by another DATA.SPLIT_SEED, VAL_FRACTION "
                "or TEST_FRACTION, and a folder holds one split. Choose another OUTPUT_DIR."
            )
        # Training prefers this run's split. A test prefers the split of the tested checkpoint.
        saved = (of_this_run or of_earlier_run) if training else (of_earlier_run or of_this_run)
        if saved and (saved is of_earlier_run or saved.rule != rule):
            logger.info(
                f"Keeping the split in {saved.path}, whatever DATA.SPLIT_SEED and the fractions."
            )
        path = saved.path if saved else ""
        empty: dict[str, list[str]] = {split: [] for split in SPLITS}
        splits = saved.splits if saved else empty

        def with_new_videos(old: dict[str, list[str]]) -> dict[str, list[str]]:
            video_groups = list(links)
            if not (self.needs_every_split or trained_on):
                # Validation goes first, because cross-validation can take its place.
                for fewer in (rule, rule._replace(val_fraction=0)):
                    with contextlib.suppress(TooFewGroupsError):
                        return _with_new_videos(old, folder, names, fewer, class_of, video_groups)
                return _with_new_videos(
                    old, folder, names, SplitRule(0, 0, rule.seed), class_of, video_groups
                )
            return _with_new_videos(old, folder, names, rule, class_of, video_groups, trained_on)

        def first_split_of_run(base: SavedSplit | None) -> dict[str, list[str]]:
            """Extend another run's split, if there is one, and drop the videos that are gone."""
            old = base.splits if base else empty
            new = with_new_videos(old)
            present = set(names)
            return {split: [name for name in new[split] if name in present] for split in SPLITS}

        extended = _extended_splits.get()
        holds_out_trained = any(name in trained_on for name in (*splits["val"], *splits["test"]))
        if of_this_run and extended and holds_out_trained:
            # The split was saved without regard to the starting weights, as by `slowvid check`.
            if path not in extended.by_path:
                splits = first_split_of_run(of_earlier_run)
                extended.by_path[path] = SavedSplit(path, splits, source, rule)
            return extended.by_path[path].splits, []
        if not of_this_run:
            if training or not saved:
                splits = first_split_of_run(saved)
            path = split_path(self.output_dir, source, rule)
            _save(SavedSplit(path, splits, source, rule))

        added = sorted(set(names).difference(*splits.values()))
        if not added:
            return splits, []
        if training and extended:
            if path not in extended.by_path:
                splits = with_new_videos(splits)
                extended.by_path[path] = SavedSplit(path, splits, source, rule)
            return extended.by_path[path].splits, []
        return splits, [
            f"Videos added to {source} since it was split, in {path}, are left out: "
            f"{some_of(added)}. A run that starts afresh, as in another OUTPUT_DIR, uses them too."
        ]


def is_evaluated(cfg: CfgNode) -> bool:
    """Whether the job validates or tests on the data that `cfg` names, and not only on other data.

    `cfg` may be the main config, or the config of one of the named sets under `SETS`.
    """

    def location(config: CfgNode, set_name: str = "") -> list[str]:
        data = config_for_set(config, set_name).DATA if set_name else config.DATA
        return [data[option] for option in PLACE_KEYS]

    # A set names data itself if it overrides a location that no config could have.
    nowhere = cfg.clone()
    nowhere.DATA.update(dict.fromkeys(PLACE_KEYS, "\0"))
    sets_naming_data = {name for name in cfg.SETS if location(nowhere, name) != location(nowhere)}
    sets_naming_this_data = {
        name for name in sets_naming_data if location(cfg, name) == location(cfg)
    }
    is_enabled = {"val": cfg.TRAIN.ENABLE and cfg.TRAIN.EVAL_PERIOD, "test": cfg.TEST.ENABLE}
    for split in ("val", "test"):
        if not is_enabled[split]:
            continue
        if split_option(cfg, split, "DATASET").lower() != cfg.TRAIN.DATASET.lower():
            continue
        for set_name in cfg[split.upper()].SETS or [""]:
            if set_name in sets_naming_this_data:
                return True
            # This set reads the main data, which is what `cfg` names unless a set does so too.
            if set_name not in sets_naming_data and not sets_naming_this_data:
                return True
    return False


def split_path(output_dir: str, root: str, rule: SplitRule) -> str:
    """Return the file in which a run saves its split of the folder or list `root`."""
    tag = hashlib.sha256(repr((root, *rule)).encode()).hexdigest()[:8]
    return os.path.join(output_dir, "splits", f"{os.path.basename(root)}-{tag}.json")


def read_split(path: str) -> SavedSplit:
    with contextlib.suppress(ValueError, KeyError, TypeError):
        saved = json.loads(read_text(path))
        if saved["format_version"] == FORMAT_VERSION:
            splits = {split: [str(name) for name in saved[split]] for split in SPLITS}
            rule = SplitRule(*saved["rule"]) if "rule" in saved else None
            return SavedSplit(path, splits, str(saved.get("root", "")), rule)
    raise UserError(f"{path} is not a split that this version reads. Delete it to split again.")


def saved_splits_of(run: str) -> list[dict[str, set[str]]]:
    """Return the videos in "train", "val" and "test" for each split that a run has saved."""
    folder = os.path.join(run, "splits")
    if not (run and pathmgr.isdir(folder)):
        return []
    file_names = sorted(name for name in pathmgr.ls(folder) if name.endswith(".json"))
    all_saved = [read_split(os.path.join(folder, file_name)) for file_name in file_names]
    return [{split: set(saved.splits[split]) for split in SPLITS} for saved in all_saved]


def copy_links(names: Sequence[str], paths: Sequence[str]) -> list[tuple[str, int]]:
    """Pair each name with the content hash of its file in `paths`, as links for `merge_groups`."""
    identities = identify_many(lambda index: [paths[index]], range(len(paths)))
    hashes = deduplication_keys(identities).tolist()
    return [(name, key) for name, key in zip(names, hashes, strict=True) if key != 0]


def _find_saved_split(
    run: str, root: str, names: Sequence[str], rule: SplitRule
) -> SavedSplit | None:
    """Return a run's split of these videos. They may have moved, or be only part of it."""
    folder = os.path.join(run, "splits")
    if not (run and pathmgr.isdir(folder)):
        return None
    path = split_path(run, root, rule)
    if pathmgr.isfile(path):
        return read_split(path)._replace(rule=rule)
    present = set(names)
    for file_name in sorted(name for name in pathmgr.ls(folder) if name.endswith(".json")):
        saved = read_split(os.path.join(folder, file_name))
        listed = [name for split in SPLITS for name in saved.splits[split]]
        shares_most_names = 2 * len(present.intersection(listed)) > min(len(listed), len(present))
        if shares_most_names and not _is_other_dataset(saved.root, root):
            return saved
    return None


def _is_other_dataset(saved_root: str, root: str) -> bool:
    """Whether the folder that was split still exists apart from `root`, and so was not moved."""
    if is_store(saved_root) and not shares_bucket(saved_root, root):
        return False  # No request goes to a bucket that only a run's file names.
    old_folder = os.path.dirname(saved_root) if is_file(saved_root) else saved_root
    new_folder = os.path.dirname(root) if is_file(root) else root
    if is_store(old_folder):
        return old_folder != new_folder and is_folder(old_folder)
    if not os.path.isdir(old_folder):
        return False
    return not (os.path.isdir(new_folder) and os.path.samefile(old_folder, new_folder))


def _no_class(name: str) -> str:
    return ""


def _with_new_videos(
    splits: dict[str, list[str]],
    folder: str,
    names: Sequence[str],
    rule: SplitRule,
    class_of: Callable[[str], str],
    links: Iterable[tuple[str, str]],
    trained_on: Collection[str] = (),
) -> dict[str, list[str]]:
    """Return `splits` with the `names` that it lacks. No video changes its split.

    A new video goes to the split of its group or of a copy. The rest are split by the `rule`,
    except that those in `trained_on` go to training.
    """
    same_content = copy_links(names, [resolve(folder, name) for name in names])
    same_group = [(name, group_key(group)) for name, group in links]
    group_of = merge_groups(names, [*same_group, *same_content])
    old_split_of = {name: split for split in SPLITS for name in splits[split]}
    split_of_group = {}
    # In reverse, so that training wins a group that is already in several splits.
    for split in reversed(SPLITS):
        for name in splits[split]:
            if name in group_of:
                split_of_group[group_of[name]] = split

    unassigned = [name for name in names if group_of[name] not in split_of_group]
    classes_split_before = {class_of(name) for name in names if name in old_split_of}
    newly_split = split_videos(
        unassigned, rule, class_of, group_of, classes_split_before, trained_on
    )
    for split in SPLITS:
        for name in newly_split[split]:
            split_of_group[group_of[name]] = split
    split_of = {name: split_of_group[group_of[name]] for name in names} | old_split_of
    return {split: [name for name in split_of if split_of[name] == split] for split in SPLITS}


def _save(saved: SavedSplit) -> None:
    path, splits, root, rule = saved
    sizes = ", ".join(f"{len(names)} {split}" for split, names in splits.items())
    content = {"format_version": FORMAT_VERSION, "root": root, "rule": rule, **splits}
    try:
        with atomic_write(path, "w") as file:
            json.dump(content, file, indent=1)
        logger.info(f"Split the videos into {sizes}, and saved that as {path}.")
    except OSError as error:
        logger.warning(f"Split the videos into {sizes}, but cannot save {path}: {error}.")
