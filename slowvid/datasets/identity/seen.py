"""Records the videos and groups of a training set, and finds them again in an evaluation set."""

import dataclasses
import os
from collections.abc import Sequence

import numpy as np

from slowvid.checkpoint.metadata import CheckpointMetadata
from slowvid.checkpoint.seen_data import SeenData
from slowvid.datasets.base import Dataset, NamedGroups
from slowvid.datasets.catalog.groups import cut_source, group_key
from slowvid.datasets.identity.content import find_known, known_hashes, text_hashes
from slowvid.datasets.identity.saved_split import training_videos_of


def seen_in_training(dataset: Dataset, identities: np.ndarray) -> SeenData:
    """Return what a checkpoint records of `dataset`, whose videos have these (N, 2) identities."""
    named_groups = dataset.named_groups()
    video_hashes = known_hashes(identities)
    # Content under many names is usually a failed download, but may be a real video.
    frequent_contents = np.setdiff1d(identities[:, 0], np.append(video_hashes, 0))
    source_hashes = text_hashes(_source_tag(path) for path in named_groups.paths)
    return SeenData(
        video_hashes,
        groups=np.unique(text_hashes(_group_keys(named_groups))),
        lookalikes=np.union1d(frequent_contents, source_hashes),
        has_all_videos=_all_have_media(dataset, range(len(dataset)), identities),
        group_rules=named_groups.rules,
    )


def seen_by(metadata: CheckpointMetadata) -> SeenData:
    """Return the data that a checkpoint has seen. If it lists no videos, use its run's split."""
    if metadata.trained_on is not None:
        return metadata.seen
    videos = training_videos_of(metadata.run, metadata.values)
    return dataclasses.replace(metadata.seen, videos=videos)


def trained_groups(named: NamedGroups, items: Sequence[int], seen: SeenData) -> list[str]:
    """Return the names of the groups of `items` that the checkpoint was trained on."""
    item_groups = (named.groups[index] for index in items)
    names = sorted({group for group, kind in item_groups if kind != "videos"})
    is_trained = np.isin(text_hashes(map(group_key, names)), seen.groups)
    return [names[index] for index in np.flatnonzero(is_trained)]


def kept_apart(
    dataset: Dataset, items: Sequence[int], identities: np.ndarray, seen: SeenData
) -> str:
    """Say at which level `items` are known to be disjoint from a checkpoint's training data.

    Args:
        dataset: The evaluation set.
        items: The indices of the evaluated items.
        identities: The identities of `items`, of shape (len(items), 2).
        seen: The checkpoint's record of its training data.

    Returns:
        The kinds of group, such as "recordings", if no group is shared. Otherwise "videos" if no
        video is shared, or an empty string if that is not certain either.
    """
    if seen.group_rules is None or not seen.has_all_videos:
        return ""
    if not _all_have_media(dataset, items, identities):
        return ""
    named = dataset.named_groups()
    paths = [named.paths[index] for index in items] if named.paths else []
    related_sources = text_hashes(tag for path in paths for tag in _related_source_tags(path))
    has_lookalike_content = find_known(identities, seen.lookalikes).size > 0
    has_lookalike_name = np.isin(related_sources, seen.lookalikes).any()
    if has_lookalike_content or has_lookalike_name or find_known(identities, seen.videos).size:
        return ""
    kinds = {named.groups[index][1] for index in items} - {"videos"}
    # Groups can be compared only if both sets found them by the same column or pattern.
    comparable_kinds = {kind for kind, _ in named.rules.items() & seen.group_rules.items()}
    if kinds & comparable_kinds and not trained_groups(named, items, seen):
        return " and ".join(sorted(kinds & comparable_kinds))
    return "videos"


def _all_have_media(dataset: Dataset, items: Sequence[int], identities: np.ndarray) -> bool:
    """Whether the dataset names the files of all `items`.

    An unreadable file has no identity, but does no harm: it is neither trained on nor scored.
    """
    unidentified = np.flatnonzero(identities[:, 0] == 0).tolist()
    return all(dataset.media(items[position]) for position in unidentified)


def _group_keys(named: NamedGroups) -> set[str]:
    return {group_key(group) for group, kind in set(named.groups) if kind != "videos"}


def _source_tag(path: str) -> str:
    """Describe a file, by its name, as a whole video or as a clip cut from one.

    A cut clip that was re-encoded has lost its source's identity, but its name still tells it.
    """
    source = cut_source(path)
    return f"clip of {source}" if source else f"whole {_stem(path)}"


def _related_source_tags(path: str) -> list[str]:
    """Return the `_source_tag` of the files that may share frames with the file at `path`."""
    source = cut_source(path)
    return [f"clip of {source}", f"whole {source}"] if source else [f"clip of {_stem(path)}"]


def _stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]
