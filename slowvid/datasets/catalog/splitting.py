"""Dividing class folders, or one list, that come without splits."""

import contextlib
import hashlib
import json
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import NamedTuple

from slowvid.config import CfgNode, config_for_set
from slowvid.config.defaults.loader import split_option
from slowvid.datasets.catalog.division import SPLITS, SplitRule, split_videos
from slowvid.datasets.catalog.folders import class_of
from slowvid.datasets.catalog.groups import Grouping, group_key, merge_groups, video_key
from slowvid.datasets.catalog.listing import Listing, resolve
from slowvid.datasets.identity.content import deduplication_keys, identify_many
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
PLACE_KEYS = ("PATH_TO_DATA_DIR", "TRAIN_LIST", "VAL_LIST", "TEST_LIST")


class SavedSplit(NamedTuple):
    path: str
    splits: dict[str, list[str]]
    #: The folder or list that was divided, and how. A file need not say.
    root: str
    rule: SplitRule | None


class ExtendedSplits:
    """Saved splits with the videos that were added since, for a run that starts afresh.

    They are saved only once that run is accepted: until then, the earlier one may still be resumed.
    """

    def __init__(self) -> None:
        self.by_path: dict[str, SavedSplit] = {}

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Data sets that are built meanwhile include added videos. Others leave them out."""
        token = _extended_splits.set(self)
        try:
            yield
        finally:
            _extended_splits.reset(token)

    def save(self) -> None:
        for split in self.by_path.values():
            _save(split)


# Any data set may divide its videos, and is built from a config and the name of a split alone.
_extended_splits: ContextVar[ExtendedSplits | None] = ContextVar("extended_splits", default=None)


class Splitter(NamedTuple):
    """Gives the split that a run has saved, or makes one and saves it under `output_dir`.

    Keeping it means that neither added videos nor another seed move a trained one into the test
    set. `earlier_run` is that of the weights which are tested or, if `training`, started from.
    """

    rule: SplitRule
    output_dir: str
    earlier_run: str = ""
    training: bool = True
    grouping: Grouping = Grouping()
    #: False for labels that are measurements.
    by_class: bool = True

    def split_folders(self, root: str, names: Sequence[str]) -> dict[str, Listing]:
        group = self.grouping.among(names, in_class_folders=True)
        links = ((name, group(name)[0]) for name in names)
        splits, warnings = self._assign(
            root, root, names, class_of if self.by_class else _no_class, links
        )
        present = set(names)
        advice = "Put them back, set DATA.SKIP_MISSING True, or choose another OUTPUT_DIR."
        listings = {split: Listing(root, root, True, advice) for split in SPLITS}
        for split, listing in listings.items():
            for name in splits[split]:
                listing.add(name, class_of(name), exists=name in present)
        listings["train" if self.training else "test"].warnings += warnings
        return listings

    def split_list(self, whole: Listing) -> dict[str, Listing]:
        """Rows of one video stay together. Return nothing for a test that has no split to keep."""
        source, videos = without_secrets(whole.source), list(map(video_key, whole.names))
        labels, classes = list(whole.label_codes), dict[str, str]()
        for video, code in zip(videos, whole.codes, strict=True):
            # Videos with spans of several classes are divided as one class.
            if classes.setdefault(video, labels[code]) != labels[code]:
                classes[video] = ""
        names = list(classes)
        if not self.training and not any(self._saved(source, names)):
            return {}  # The weights may have been trained on all its rows.
        grouping = self.grouping.among(whole.names, in_class_folders=whole.from_folders)
        links = zip(videos, (group for group, _ in whole.row_groups(grouping)), strict=True)
        stratum = classes.__getitem__ if self.by_class else _no_class
        splits, warnings = self._assign(source, whole.root, names, stratum, links)
        listings = {}
        for split in SPLITS:
            members = set(splits[split])
            listings[split] = whole.part(n for n, video in enumerate(videos) if video in members)
        listings["train" if self.training else "test"].warnings += whole.warnings + warnings
        return listings

    def _saved(self, root: str, names: Sequence[str]) -> list[SavedSplit | None]:
        return [_find(run, root, names, self.rule) for run in (self.output_dir, self.earlier_run)]

    def _assign(
        self,
        root: str,
        folder: str,
        names: Sequence[str],
        class_of: Callable[[str], str],
        links: Iterable[tuple[str, str]],
    ) -> tuple[dict[str, list[str]], list[str]]:
        """Return the names, which start at `folder`, in each split, and warnings.

        `links` pairs names with their groups.
        """
        rule, training = self.rule, self.training
        own, earlier = self._saved(root, names)
        if own and training and own.rule not in (None, rule):
            raise UserError(
                f"{own.path} divides these videos by another DATA.SPLIT_SEED, VAL_FRACTION or "
                "TEST_FRACTION, and a folder holds one split. Choose another OUTPUT_DIR."
            )
        saved = (own or earlier) if training else (earlier or own)
        if saved and (saved is earlier or saved.rule != rule):
            logger.info(
                f"Keeping the split in {saved.path}, whatever DATA.SPLIT_SEED and the fractions."
            )
        path = saved.path if saved else ""
        splits = saved.splits if saved else {split: [] for split in SPLITS}
        if not own:
            if training or not saved:
                splits = _extended(splits, folder, names, rule, class_of, links)
                present = set(names)
                splits = {s: [name for name in splits[s] if name in present] for s in SPLITS}
            path = split_path(self.output_dir, root, rule)
            _save(SavedSplit(path, splits, root, rule))
        if not (added := sorted(set(names).difference(*splits.values()))):
            return splits, []
        if training and (extended := _extended_splits.get()):
            if path not in extended.by_path:
                splits = _extended(splits, folder, names, rule, class_of, links)
                extended.by_path[path] = SavedSplit(path, splits, root, rule)
            return extended.by_path[path].splits, []
        return splits, [
            f"Videos added to {root} since it was divided, in {path}, are left out: "
            f"{some_of(added)}. A run that starts afresh, as in another OUTPUT_DIR, uses them too."
        ]


def is_evaluated(cfg: CfgNode) -> bool:
    """Whether the job validates or tests on the data that `cfg` names, and not on other sets."""

    def place(config: CfgNode, name: str = "") -> list[str]:
        data = (config_for_set(config, name) if name else config).DATA
        return [data[key] for key in PLACE_KEYS]

    nowhere = cfg.clone()
    nowhere.DATA.update(dict.fromkeys(PLACE_KEYS, "\0"))
    with_own_data = {name for name in cfg.SETS if place(nowhere, name) != place(nowhere)}
    with_this_data = {name for name in with_own_data if place(cfg, name) == place(cfg)}
    enabled = {"val": cfg.TRAIN.ENABLE and cfg.TRAIN.EVAL_PERIOD, "test": cfg.TEST.ENABLE}
    return any(
        name in with_this_data if name in with_own_data else not with_this_data
        for split in filter(enabled.get, enabled)
        if split_option(cfg, split, "DATASET").lower() == cfg.TRAIN.DATASET.lower()
        for name in cfg[split.upper()].SETS or [""]
    )


def split_path(output_dir: str, root: str, rule: SplitRule) -> str:
    tag = hashlib.sha256(repr((root, *rule)).encode()).hexdigest()[:8]
    return os.path.join(output_dir, "splits", f"{os.path.basename(root)}-{tag}.json")


def read_split(path: str) -> SavedSplit:
    try:
        saved = json.loads(read_text(path))
        if saved["format_version"] == FORMAT_VERSION:
            splits = {split: [str(name) for name in saved[split]] for split in SPLITS}
            rule = SplitRule(*saved["rule"]) if "rule" in saved else None
            return SavedSplit(path, splits, str(saved.get("root", "")), rule)
    except (ValueError, KeyError, TypeError):
        pass
    raise UserError(f"{path} is not a split that this version reads. Delete it to divide anew.")


def _find(run: str, root: str, names: Sequence[str], rule: SplitRule) -> SavedSplit | None:
    """Return a run's split of these videos, which may have moved since, or be a part of its own."""
    folder = os.path.join(run, "splits")
    if not (run and pathmgr.isdir(folder)):
        return None
    if pathmgr.isfile(path := split_path(run, root, rule)):
        return read_split(path)._replace(rule=rule)
    present = set(names)
    for name in sorted(name for name in pathmgr.ls(folder) if name.endswith(".json")):
        saved = read_split(os.path.join(folder, name))
        listed = [name for split in SPLITS for name in saved.splits[split]]
        is_alike = 2 * len(present.intersection(listed)) > min(len(listed), len(present))
        if is_alike and not _is_elsewhere(saved.root, root):
            return saved
    return None


def _is_elsewhere(was: str, now: str) -> bool:
    """Whether the videos that were divided are still there, and so are others than these."""
    if is_store(was) and not shares_bucket(was, now):
        return False  # Only a run's file names that bucket, so it is not asked.
    was, now = (os.path.dirname(root) if is_file(root) else root for root in (was, now))
    if is_store(was):
        return was != now and is_folder(was)
    return os.path.isdir(was) and not (os.path.isdir(now) and os.path.samefile(was, now))


def _no_class(name: str) -> str:
    return ""


def _extended(
    splits: dict[str, list[str]],
    folder: str,
    names: Sequence[str],
    rule: SplitRule,
    class_of: Callable[[str], str],
    links: Iterable[tuple[str, str]],
) -> dict[str, list[str]]:
    """Leave each video in its split. The others follow their group, or are divided."""
    copies = copy_links(names, [resolve(folder, name) for name in names])
    groups = merge_groups(names, [*((name, group_key(group)) for name, group in links), *copies])
    split_of = {name: split for split in SPLITS for name in splits[split]}
    homes = {groups[n]: s for s in reversed(SPLITS) for n in splits[s] if n in groups}
    unplaced = [name for name in names if groups[name] not in homes]
    divided_before = {class_of(name) for name in names if name in split_of}
    added = split_videos(unplaced, rule, class_of, groups, divided_before)
    homes |= {groups[name]: split for split in SPLITS for name in added[split]}
    split_of = {name: homes[groups[name]] for name in names} | split_of
    return {split: [name for name in split_of if split_of[name] == split] for split in SPLITS}


def copy_links(names: Sequence[str], paths: Sequence[str]) -> list[tuple[str, int]]:
    """Pair each name with a key that the copies of its file share."""
    digests = deduplication_keys(identify_many(lambda n: [paths[n]], range(len(paths)))).tolist()
    return [(name, digest) for name, digest in zip(names, digests, strict=True) if digest]


def _save(saved: SavedSplit) -> None:
    path, splits, root, rule = saved
    sizes = ", ".join(f"{len(names)} {split}" for split, names in splits.items())
    content = {"format_version": FORMAT_VERSION, "root": root, "rule": rule, **splits}
    try:
        with atomic_write(path, "w") as file:
            json.dump(content, file, indent=1)
        logger.info(f"Divided the videos into {sizes}, and saved that as {path}.")
    except OSError as error:
        logger.warning(f"Divided the videos into {sizes}, but cannot save {path}: {error}.")
