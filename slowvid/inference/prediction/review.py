"""Collects predictions by video, for a person to correct them in an annotation tool."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from slowvid.config import label_heads
from slowvid.inference.prediction.event_tables import EventTable
from slowvid.inference.prediction.tables import ScoreTable, predicted_labels
from slowvid.inference.prediction.uncertainty import margin
from slowvid.inference.windows import Window
from slowvid.tasks.loaded_model import LoadedModel
from slowvid.utils.errors import UserError, public_name
from slowvid.utils.events import Event
from slowvid.utils.heads import head_name_of

_TIER = "label"


class Mark(NamedTuple):
    """A predicted class or number, from `start` to `end` in seconds."""

    start: float
    end: float
    #: The label column that it belongs to: a head, a regression target, or "label".
    tier: str
    value: str | float
    #: None for a regression target.
    score: float | None


@dataclass
class PredictedVideo:
    """A video with all that was predicted for it."""

    path: str
    marks: list[Mark] = field(default_factory=list)
    #: From 0 to 1, of its least sure prediction: a classifier's margin, or an event's score.
    certainty: float = 1.0


class Review:
    """Describes what a model predicts, and groups its results by video.

    Args:
        trained: The model.
        table: The table that would print its results.
        videos: The paths of the input videos.

    Raises:
        UserError: An annotation tool cannot show such results, or such inputs.
    """

    def __init__(self, trained: LoadedModel, table: object, videos: Sequence[str]) -> None:
        if not isinstance(table, ScoreTable | EventTable):
            raise UserError("Annotation tools get classes and events, and not the boxes of people.")
        if trained.cfg.LOCALISATION.FEATURE_DIR or any(map(os.path.isdir, videos)):
            raise UserError("Annotation tools play video files, and not features or frame folders.")
        self.cfg = trained.cfg
        self._table = table
        self._path_of_name = {public_name(video): video for video in videos}
        #: Whether the results are spans. Otherwise each is about a whole video.
        self.is_timed = isinstance(table, EventTable) or table.timed
        self.is_multi_label = trained.task.target_kind == "several labels"
        #: The classes of each tier. A regression target has none.
        self.tiers: dict[str, Sequence[str]] = {_TIER: trained.class_names}
        heads, is_regression = label_heads(trained.cfg), trained.task.target_kind == "numbers"
        if heads:
            self.tiers = {head.name: head.class_names for head in heads}
        elif is_regression:
            self.tiers = dict.fromkeys(trained.class_names, ())
        if self.is_timed and (heads or is_regression):
            raise UserError(
                "A timeline holds one kind of class, and not numbers or several heads. Leave out "
                "--window, --stride and --events, to review whole videos."
            )

    def videos(self, results: Iterable[tuple[str, Any]]) -> list[PredictedVideo]:
        """Return the videos of these results, the least sure first."""
        by_name: dict[str, PredictedVideo] = {}
        for name, result in results:
            video = by_name.setdefault(name, PredictedVideo(self._path_of_name[name]))
            if isinstance(result, Event):
                video.marks.append(
                    Mark(result.start, result.end, _TIER, result.label, result.score)
                )
                video.certainty = min(video.certainty, result.score)
            elif result is not None:
                self._add_window(video, result)
        return sorted(by_name.values(), key=lambda video: video.certainty)

    def _add_window(self, video: PredictedVideo, window: Window) -> None:
        table, scores = self._table, np.asarray(window.values)
        assert isinstance(table, ScoreTable)
        if table.regression:
            for target, value in zip(table.class_names, scores, strict=True):
                video.marks.append(Mark(window.start, window.end, target, float(str(value)), None))
            return
        decision = table.thresholds, table.multi_label, table.heads
        for label in predicted_labels(scores, *decision):
            tier, name = _TIER, table.class_names[label]
            if table.heads:
                tier, name = head_name_of(name), name.partition("=")[2]
            video.marks.append(Mark(window.start, window.end, tier, name, float(scores[label])))
        video.certainty = min(video.certainty, margin(scores, *decision))
