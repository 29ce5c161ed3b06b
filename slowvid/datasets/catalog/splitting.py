"""Dividing class folders that come without splits."""

import hashlib
import json
import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from slowvid.datasets.catalog.folders import class_of
from slowvid.datasets.catalog.listing import Listing
from slowvid.utils.errors import UserError, some_of
from slowvid.utils.files import atomic_write, pathmgr, read_text

logger = logging.getLogger(__name__)

SPLITS = ("train", "val", "test")
FORMAT_VERSION = 1


class SplitRule(NamedTuple):
    val_fraction: float
    test_fraction: float
    seed: int


class SavedSplit(NamedTuple):
    path: str
    splits: dict[str, list[str]]
    #: The folder that was divided, and how. A file need not say.
    root: str
    rule: SplitRule | None


def divide(names: Sequence[str], rule: SplitRule) -> dict[str, list[str]]:
    """Divide each class by the fractions, in a way that depends on names and seed alone."""

    def rank(name: str) -> bytes:
        # Without the extension, so that a re-encoded copy is divided as its original is.
        return hashlib.sha256(os.fsencode(f"{rule.seed}/{os.path.splitext(name)[0]}")).digest()

    classes = defaultdict(list)
    for name in sorted(names, key=rank):
        classes[class_of(name)].append(name)
    split_of = {}
    for videos in classes.values():
        size = len(videos)
        for split, fraction in (("val", rule.val_fraction), ("test", rule.test_fraction)):
            wanted = max(1, round(size * fraction)) if fraction else 0
            for _ in range(min(wanted, len(videos) - 1)):
                split_of[videos.pop()] = split
    return {split: [n for n in names if split_of.get(n, "train") == split] for split in SPLITS}


def split_listings(
    root: str,
    names: Sequence[str],
    rule: SplitRule,
    output_dir: str,
    earlier_run: str = "",
    training: bool = True,
) -> dict[str, Listing]:
    """Return the split that a run has saved, or make one and save it under `output_dir`.

    Keeping it means that neither added videos nor another seed move a trained one into the test
    set. `earlier_run` is that of the weights which are tested or, if `training`, started from.
    """
    own, earlier = (_find(run, root, names, rule) for run in (output_dir, earlier_run))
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
            splits = _extended(splits, names, rule)
        path = _save(split_path(output_dir, root, rule), root, rule, splits)
    present = set(names)
    mend = "Put them back, set DATA.SKIP_MISSING True, or choose another OUTPUT_DIR."
    listings = {split: Listing(root, root, from_folders=True) for split in SPLITS}
    for split, listing in listings.items():
        for name in splits[split]:
            if name in present:
                listing.add(name, class_of(name))
            else:
                listing.add_missing(name, class_of(name), 0, mend)
    if added := sorted(present.difference(*splits.values())):
        listings["train" if training else "test"].warnings.append(
            f"Videos added to {root} since it was divided, in {path}, are left out: "
            f"{some_of(added)}. A run in another OUTPUT_DIR trains on them too."
        )
    return listings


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
    """Return a run's split of these videos, which may have moved since."""
    folder = os.path.join(run, "splits")
    if not (run and pathmgr.isdir(folder)):
        return None
    if pathmgr.isfile(path := split_path(run, root, rule)):
        return read_split(path)._replace(rule=rule)
    present = set(names)
    for name in sorted(name for name in pathmgr.ls(folder) if name.endswith(".json")):
        saved = read_split(os.path.join(folder, name))
        listed = [name for split in SPLITS for name in saved.splits[split]]
        is_elsewhere = os.path.isdir(saved.root) and not os.path.samefile(saved.root, root)
        if not is_elsewhere and 2 * len(present.intersection(listed)) > len(listed):
            return saved
    return None


def _extended(
    splits: dict[str, list[str]], names: Sequence[str], rule: SplitRule
) -> dict[str, list[str]]:
    """Leave each of the videos in the split that it is in, and divide the others."""
    placed = {name for split in SPLITS for name in splits[split]}
    added = divide([name for name in names if name not in placed], rule)
    split_of = {name: split for split in SPLITS for name in splits[split] + added[split]}
    return {split: [name for name in names if split_of[name] == split] for split in SPLITS}


def _save(path: str, root: str, rule: SplitRule, splits: dict[str, list[str]]) -> str:
    sizes = ", ".join(f"{len(names)} {split}" for split, names in splits.items())
    content = {"format_version": FORMAT_VERSION, "root": root, "rule": rule, **splits}
    try:
        with atomic_write(path, "w") as file:
            json.dump(content, file, indent=1)
        logger.info(f"Divided the videos into {sizes}, and saved that as {path}.")
    except OSError as error:
        logger.warning(f"Divided the videos into {sizes}, but cannot save {path}: {error}.")
    return path
