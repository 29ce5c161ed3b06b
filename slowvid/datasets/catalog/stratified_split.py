"""Splits videos into train, val and test, stratified by class and keeping each group whole."""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from slowvid.datasets.catalog.folders import class_of
from slowvid.utils.errors import UserError, some_of

SPLITS = ("train", "val", "test")


class TooFewGroupsError(UserError):
    """Raised if validation or the test cannot get a group of every class."""


class SplitRule(NamedTuple):
    """`DATA.VAL_FRACTION`, `DATA.TEST_FRACTION` and `DATA.SPLIT_SEED`."""

    val_fraction: float
    test_fraction: float
    seed: int


def split_videos(
    names: Sequence[str],
    rule: SplitRule,
    class_of: Callable[[str], str] = class_of,
    groups: Mapping[str, str] | None = None,
    classes_split_before: Collection[str] = (),
    trained_on: Collection[str] = (),
) -> dict[str, list[str]]:
    """Split each class by the rule's fractions. The result depends only on the names and the seed.

    The groups are shuffled, and val and then test greedily take the groups that bring them nearer
    their share of each class. Training keeps the rest, including some of every class.

    Args:
        names: The videos.
        rule: The fractions and the seed.
        class_of: Gives a video's class. By default this is its top folder.
        groups: Each video's group. By default each video is a group by itself.
        classes_split_before: Classes that an earlier split already gave to val and test. Each of
            the other classes must get at least one video in them.
        trained_on: Videos that the starting weights were trained on. Their groups go to training,
            and the fractions apply to the other videos.

    Returns:
        The names in "train", "val" and "test", each in the order of `names`.
    """

    def shuffled_position(group: str) -> bytes:
        # Without the extension, so that a re-encoded copy goes to the split of its original.
        return hashlib.sha256(os.fsencode(f"{rule.seed}/{os.path.splitext(group)[0]}")).digest()

    group_of = {name: groups[name] if groups else name for name in names}
    # All counters count videos by class.
    group_counts: dict[str, Counter[str]] = defaultdict(Counter)
    for name, group in group_of.items():
        group_counts[group][class_of(name)] += 1
    class_sizes = Counter(map(class_of, names))
    unassigned = class_sizes.copy()
    unreserved = class_sizes.copy()
    shuffled_groups = sorted(group_counts, key=shuffled_position, reverse=True)

    split_of_group = {group_of[name]: "train" for name in names if name in trained_on}
    trained = Counter(class_of(name) for name in names if group_of[name] in split_of_group)
    for split, fraction in (("val", rule.val_fraction), ("test", rule.test_fraction)):
        wanted = {}
        for label, size in class_sizes.items():
            minimum = 1 if fraction and label not in classes_split_before else 0
            share = round((size - trained[label]) * fraction)
            wanted[label] = min(max(minimum, share), unreserved[label] - 1)
        unreserved.subtract(wanted)
        taken: Counter[str] = Counter()
        for group in shuffled_groups:
            if group in split_of_group:
                continue
            counts = group_counts[group]
            leaves_some_to_train = all(count < unassigned[label] for label, count in counts.items())
            if leaves_some_to_train and _improves_split(counts, taken, wanted):
                split_of_group[group] = split
                taken.update(counts)
                unassigned.subtract(counts)
        lacking = [label for label in class_sizes if wanted[label] and not taken[label]]
        lacking = [label for label in lacking if label not in classes_split_before]
        _check_no_class_lacks(lacking, split, group_counts, trained)

    splits: dict[str, list[str]] = {split: [] for split in SPLITS}
    for name in names:
        splits[split_of_group.get(group_of[name], "train")].append(name)
    return splits


def _improves_split(counts: Counter[str], taken: Counter[str], wanted: Mapping[str, int]) -> bool:
    """Whether a group adds a class that the split lacks, or lowers its counts' squared error."""
    if any(wanted[label] and not taken[label] for label in counts):
        return True
    change_in_error = 0
    for label, count in counts.items():
        shortfall = wanted[label] - taken[label]
        change_in_error += (shortfall - count) ** 2 - shortfall**2
    return change_in_error < 0


def _check_no_class_lacks(
    lacking: Sequence[str],
    split: str,
    group_counts: Mapping[str, Counter[str]],
    trained: Counter[str],
) -> None:
    """Raise an error if `split` got no video of the classes in `lacking`.

    `trained` counts, by class, the videos that had to go to training.
    """
    # The class "" is that of videos with spans of several classes, which a split may lack. If the
    # data has no classes, it is that of all videos.
    if "" in lacking and len(set().union(*group_counts.values())) > 1:
        lacking = [label for label in lacking if label]
    if not lacking:
        return
    if any(trained[label] for label in lacking):
        wanted = f"videos of {some_of(lacking)}" if lacking[0] else "any video"
        raise UserError(
            f"Cannot split the data: {trained.total()} videos go to training, because the starting "
            "weights were trained on them or on their groups. Too few are left for the "
            f"{split} split to get {wanted}. Add new videos or groups, or name the split to keep "
            "with DATA.SPLIT_RUN_DIR. If these are other groups with the same names, rename them. "
            "To score them anyway, set DATA.ALLOW_OVERLAP True."
        )
    num_groups = sum(lacking[0] in counts for counts in group_counts.values())
    if lacking[0]:
        problem = f"get videos of {some_of(lacking)}. Class {lacking[0]} has {num_groups} group(s)"
    else:
        problem = f"get any video. The data has {num_groups} group(s)"
    raise TooFewGroupsError(
        f"Cannot split the data: there are too few groups for the {split} split to {problem}. "
        f"Use `slowvid crossval`, or set DATA.{split.upper()}_FRACTION 0. If sub-folders and file "
        "names do not stand for recordings, set DATA.AUTO_GROUPS False."
    )


def rarest_classes(classes_of_videos: Sequence[Collection[str]], pooled_name: str) -> list[str]:
    """Choose the class to stratify each video by, where a video has any number of classes.

    Returns:
        Each video's rarest class, or "" for a video without any. Classes that are the rarest in too
        few videos to reach every split are replaced by `pooled_name`.
    """
    num_videos_with = Counter(label for classes in classes_of_videos for label in classes)
    rarest = [
        min(classes, key=lambda label: (num_videos_with[label], label), default="")
        for classes in classes_of_videos
    ]
    sizes = Counter(rarest)
    too_small = {label for label, size in sizes.items() if label and size < len(SPLITS)}
    return [pooled_name if label in too_small else label for label in rarest]
