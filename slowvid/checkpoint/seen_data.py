"""What a checkpoint records of the data that its weights have seen.

Videos and groups are stored as 64-bit hashes, so a shared checkpoint lists no names.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

_NONE = np.zeros(0, np.int64)
# The fields of hashes that a checkpoint passes on to fine-tuned or averaged checkpoints.
_INHERITED = ("videos", "groups", "lookalikes", "validation_videos", "chose_weights")


@dataclasses.dataclass(frozen=True, eq=False)
class SeenData:
    """The hashes of the videos that trained or selected some weights, for finding data leakage.

    The defaults describe weights that slowvid has not trained.
    """

    #: The training videos and their groups, including those of the run's initial weights.
    videos: np.ndarray = dataclasses.field(default_factory=_NONE.copy)
    groups: np.ndarray = dataclasses.field(default_factory=_NONE.copy)
    #: Names and contents that suggest a training video, without proving it.
    lookalikes: np.ndarray = dataclasses.field(default_factory=_NONE.copy)
    #: Whether `videos` has every video on which slowvid has trained these weights.
    has_all_videos: bool = True
    #: The kinds of group that `groups` has in full, each with the column or pattern that found it.
    #: None if slowvid has not trained the weights.
    group_rules: Mapping[str, str] | None = None
    validation_videos: np.ndarray = dataclasses.field(default_factory=_NONE.copy)
    #: The validation videos by which these weights were preferred to others.
    chose_weights: np.ndarray = dataclasses.field(default_factory=_NONE.copy)
    #: The validation videos by which the run picks its best checkpoint.
    choose_best: np.ndarray = dataclasses.field(default_factory=_NONE.copy)
    #: The validation videos on which the checkpoint's thresholds were chosen.
    chose_thresholds: np.ndarray = dataclasses.field(default_factory=_NONE.copy)
    #: True for a run that began under a release which recorded at most the training videos.
    predates_groups: bool = False

    @classmethod
    def of(cls, content: Mapping[str, Any]) -> "SeenData":
        """Read a checkpoint that slowvid wrote."""
        videos = _array(content.get("trained_on"))
        thresholds = _NONE
        if "thresholds" in content:
            thresholds = _array(content.get("thresholds_chosen_on"))
        stored = content.get("seen_data")
        if not stored:
            return cls(
                videos,
                has_all_videos=bool(videos.size),
                group_rules={},
                chose_thresholds=thresholds,
                predates_groups=True,
            )
        hashes = {name: _array(stored.get(name)) for name in (*_INHERITED, "choose_best")}
        if "judged_on" in content:  # Only a run's best checkpoint has this, under any file name.
            hashes["chose_weights"] = np.union1d(hashes["chose_weights"], hashes["choose_best"])
        fields: dict[str, Any] = hashes | {"videos": videos, "chose_thresholds": thresholds}
        return cls(
            **fields,
            has_all_videos=bool(stored.get("has_all_videos")),
            group_rules=dict(stored.get("group_rules", {})),
        )

    def entries(self) -> dict[str, Any]:
        """Return the checkpoint entries that `of` reads back."""
        entries: dict[str, Any] = {"trained_on": torch.tensor(self.videos)}
        if not self.predates_groups:
            names = [name for name in (*_INHERITED, "choose_best") if name != "videos"]
            entries["seen_data"] = {
                **{name: torch.tensor(getattr(self, name)) for name in names},
                "has_all_videos": self.has_all_videos,
                "group_rules": dict(sorted((self.group_rules or {}).items())),
            }
        return entries

    def including(self, other: "SeenData") -> "SeenData":
        """Return the union of two records, for weights that derive from both checkpoints."""
        fields: dict[str, Any] = {
            name: np.union1d(getattr(self, name), getattr(other, name)) for name in _INHERITED
        }
        return dataclasses.replace(
            self,
            **fields,
            has_all_videos=self.has_all_videos and other.has_all_videos,
            group_rules=common_rules(self.group_rules, other.group_rules),
        )


def common_rules(
    first: Mapping[str, str] | None, second: Mapping[str, str] | None
) -> Mapping[str, str] | None:
    """Return the grouping rules that two records share. None, for untrained weights, fits all."""
    if first is None:
        return second
    if second is None:
        return first
    return dict(first.items() & second.items())


def _array(stored: Any) -> np.ndarray:
    return stored.numpy() if isinstance(stored, torch.Tensor) else _NONE
