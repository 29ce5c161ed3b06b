"""Recording the videos and groups of a training set, and finding them again in another set."""

import dataclasses
import os
from collections.abc import Iterable, Sequence

import numpy as np

from slowvid.checkpoint.metadata import CheckpointMetadata
from slowvid.checkpoint.seen_data import SeenData
from slowvid.datasets.base import Dataset, NamedGroups
from slowvid.datasets.catalog.groups import cut_source, group_key
from slowvid.datasets.identity.content import digest, find_known, known_hashes
from slowvid.datasets.identity.saved_split import training_videos_of


def seen_in_training(dataset: Dataset, identities: np.ndarray) -> SeenData:
    """Return the record of weights that are trained on this data set alone."""
    named, videos = dataset.named_groups(), known_hashes(identities)
    # Content under many names is usually a failed download's, but may be a real video's.
    frequent_contents = np.setdiff1d(identities[:, 0], np.append(videos, 0))
    return SeenData(
        videos,
        groups=np.unique(_hashes(_group_keys(named))),
        lookalikes=np.union1d(frequent_contents, _hashes(map(_name_as_source, named.paths))),
        has_all_videos=_tells_its_videos(dataset, range(len(dataset)), identities),
        group_rules=named.rules,
    )


def seen_by(facts: CheckpointMetadata) -> SeenData:
    """Return a checkpoint's record. If it lists no videos, its run's saved split stands in."""
    if facts.trained_on is not None:
        return facts.seen
    return dataclasses.replace(facts.seen, videos=training_videos_of(facts.run, facts.values))


def trained_groups(named: NamedGroups, items: Sequence[int], seen: SeenData) -> list[str]:
    """Return the names of those groups of `items` that the weights were trained on."""
    names = sorted({group for group, kind in (named.groups[i] for i in items) if kind != "videos"})
    is_trained = np.isin(_hashes(map(group_key, names)), seen.groups)
    return [names[index] for index in np.flatnonzero(is_trained)]


def kept_apart(
    dataset: Dataset, items: Sequence[int], identities: np.ndarray, seen: SeenData
) -> str:
    """Return the most that `items` are known not to share with the weights' training data.

    That is the kinds of their groups, or "videos", or nothing. `identities` are those of `items`.
    """
    if seen.group_rules is None or not seen.has_all_videos:
        return ""
    if not _tells_its_videos(dataset, items, identities):
        return ""
    named = dataset.named_groups()
    paths = [named.paths[index] for index in items] if named.paths else []
    sources = _hashes(name for path in paths for name in _names_of_related(path))
    is_in_doubt = (
        find_known(identities, seen.lookalikes).size or np.isin(sources, seen.lookalikes).any()
    )
    if is_in_doubt or find_known(identities, seen.videos).size:
        return ""
    kinds = {named.groups[index][1] for index in items} - {"videos"}
    checked = {kind for kind, _ in named.rules.items() & seen.group_rules.items()}
    if kinds & checked and not trained_groups(named, items, seen):
        return " and ".join(sorted(kinds & checked))
    return "videos"


def _tells_its_videos(dataset: Dataset, items: Sequence[int], identities: np.ndarray) -> bool:
    """A file that cannot be read has no identity either, but is neither trained on nor scored."""
    unknown = np.flatnonzero(identities[:, 0] == 0).tolist()
    return all(dataset.media(items[place]) for place in unknown)


def _group_keys(named: NamedGroups) -> set[str]:
    return {group_key(group) for group, kind in set(named.groups) if kind != "videos"}


def _name_as_source(path: str) -> str:
    """A cut clip that was re-encoded has lost its source's identity, but its name recalls it."""
    source = cut_source(path)
    return f"clip of {source}" if source else f"whole {_stem(path)}"


def _names_of_related(path: str) -> list[str]:
    """Return what `_name_as_source` gives for the files that may share frames with this one."""
    source = cut_source(path)
    return [f"clip of {source}", f"whole {source}"] if source else [f"clip of {_stem(path)}"]


def _stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def _hashes(texts: Iterable[str]) -> np.ndarray:
    return np.fromiter((digest(text.encode(errors="replace")) for text in texts), np.int64)
