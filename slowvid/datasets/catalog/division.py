"""Dividing videos by class and by group: into splits, or into folds."""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from slowvid.datasets.catalog.folders import class_of
from slowvid.utils.errors import UserError, some_of

SPLITS = ("train", "val", "test")


class SplitRule(NamedTuple):
    val_fraction: float
    test_fraction: float
    seed: int


def split_videos(
    names: Sequence[str],
    rule: SplitRule,
    class_of: Callable[[str], str] = class_of,
    groups: Mapping[str, str] | None = None,
    divided_before: Collection[str] = (),
) -> dict[str, list[str]]:
    """Divide each class by the fractions, in a way that depends on names and seed alone.

    Each split gets some of every class, except of those `divided_before`, which it has already.
    """

    def rank(name: str) -> bytes:
        # Without the extension, so that a re-encoded copy is divided as its original is.
        return hashlib.sha256(os.fsencode(f"{rule.seed}/{os.path.splitext(name)[0]}")).digest()

    group_of = {name: groups[name] if groups else name for name in names}
    members: dict[str, Counter[str]] = defaultdict(Counter)
    for name, group in group_of.items():
        members[group][class_of(name)] += 1
    sizes = Counter(map(class_of, names))
    left, spare, split_of = sizes.copy(), sizes.copy(), {}
    order = sorted(members, key=rank, reverse=True)
    for split, fraction in (("val", rule.val_fraction), ("test", rule.test_fraction)):
        wanted = {}
        for name, size in sizes.items():
            least = 1 if fraction and name not in divided_before else 0
            wanted[name] = min(max(least, round(size * fraction)), spare[name] - 1)
        spare.subtract(wanted)
        taken: Counter[str] = Counter()
        for group in (it for it in order if it not in split_of):
            own = members[group]
            if all(count < left[name] for name, count in own.items()) and _helps(
                own, taken, wanted
            ):
                split_of[group] = split
                taken.update(own)
                left.subtract(own)
        lacking = [name for name in sizes if wanted[name] and not taken[name]]
        _refuse_few_groups([name for name in lacking if name not in divided_before], split, members)
    return {s: [n for n in names if split_of.get(group_of[n], "train") == s] for s in SPLITS}


def _helps(own: Counter[str], taken: Counter[str], wanted: Mapping[str, int]) -> bool:
    """Tell whether a group brings a class that lacks, or else the counts nearer those wanted."""
    if any(wanted[name] and not taken[name] for name in own):
        return True
    gaps = [(wanted[name] - taken[name], count) for name, count in own.items()]
    return sum((gap - count) ** 2 - gap**2 for gap, count in gaps) < 0


def _refuse_few_groups(
    classes: Sequence[str], split: str, members: Mapping[str, Counter[str]]
) -> None:
    # Videos with spans of several classes are no class that each split must have.
    if classes := [name for name in classes if name or len(set().union(*members.values())) == 1]:
        count = sum(classes[0] in own for own in members.values())
        what = some_of(filter(None, classes)) or "the videos"
        raise UserError(
            f"There are too few groups to give {split} some of {what}: {classes[0] or 'the data'} "
            f"has {count}. Use `slowvid crossval`, or set DATA.{split.upper()}_FRACTION 0. "
            "If sub-folders and names do not tell recordings, set DATA.AUTO_GROUPS False."
        )
