"""Detects data leakage between splits that have a group of videos in common."""

import logging

from slowvid.config import CfgNode
from slowvid.datasets.catalog.groups import (
    DECLARED_BY_COLUMN,
    DECLARED_BY_PATTERN,
    Grouping,
    group_key,
)
from slowvid.datasets.catalog.layout import DatasetLayout
from slowvid.datasets.catalog.listing import Listing
from slowvid.utils.errors import UserError, ignoring_user_errors, some_of, without_secrets

logger = logging.getLogger(__name__)

LEAKAGE_NOTE = "This is data leakage, which inflates the scores."


def refuse_shared_groups(cfg: CfgNode, layout: DatasetLayout, split: str) -> None:
    """Raise an error if "val" shares a group with "train", or "test" with either other split.

    With `DATA.ALLOW_OVERLAP`, this only warns.
    """
    listing = layout.require(split)
    for other_split in ["train"] if split == "val" else ["train", "val"]:
        other = None
        with ignoring_user_errors():  # A test needs no other list.
            other = layout.find(other_split)
        if not other or other.names == listing.names:
            continue
        # A whole video is in a group only if the other split has clips of it.
        names = [*listing.names, *other.names]
        grouping = layout.grouping.fitted_to(names, in_class_folders=listing.from_folders)
        groups = _groups_by_key(listing, grouping)
        other_groups = _groups_by_key(other, grouping) if groups else {}
        shared = sorted(groups[key] for key in groups.keys() & other_groups.keys())
        if not shared:
            continue
        kinds = " and ".join(sorted({kind for _, kind in shared}))
        examples = some_of(group for group, _ in shared)
        message = f"The {other_split} and {split} splits share {len(shared)} {kinds}: {examples}."
        if cfg.DATA.ALLOW_OVERLAP:
            logger.warning(without_secrets(f"{message} {LEAKAGE_NOTE}"))
            continue
        cuts = [
            *grouping.cuts(listing.names, other.names),
            *grouping.cuts(other.names, listing.names),
        ]
        if cuts:
            clip, video = map(without_secrets, cuts[0])
            message += f" {clip} is named as a clip cut from {video}, so both have its frames."
        raise UserError(f"{message} {LEAKAGE_NOTE} {_advice(layout, kinds)}")


def _groups_by_key(listing: Listing, grouping: Grouping) -> dict[str, tuple[str, str]]:
    """Return the name and kind of each group by its `group_key`, leaving out lone videos."""
    groups = sorted(set(listing.row_groups(grouping)))
    return {group_key(group): (group, kind) for group, kind in groups if kind != "videos"}


def _advice(layout: DatasetLayout, kinds: str) -> str:
    remedy = "Put each of them in one split"
    if layout.is_auto_split:
        remedy = (
            "These splits were saved by an earlier run. To split the videos again, choose another "
            "OUTPUT_DIR and use no checkpoint of that run"
        )
    advice = f"{remedy}, or set DATA.ALLOW_OVERLAP True."
    if kinds not in (DECLARED_BY_COLUMN, DECLARED_BY_PATTERN):
        advice += " If these names do not stand for recordings, set DATA.AUTO_GROUPS False."
    return advice
