"""Defines `Events`, the dataset of whole videos and their events for temporal localisation."""

import hashlib
import logging

import numpy as np

from slowvid.config import CfgNode
from slowvid.config.tasks import task_traits
from slowvid.datasets.base import DATASET_REGISTRY
from slowvid.datasets.catalog import Catalog, load_catalog
from slowvid.datasets.catalog.classes import Classes, classes_to_train
from slowvid.datasets.catalog.loading import named_classes, spelling_warnings
from slowvid.datasets.events.layout import Annotations, EventLayout
from slowvid.datasets.events.published import AnnotatedVideo
from slowvid.datasets.tables import raise_problems
from slowvid.datasets.video_dataset import VideoDataset
from slowvid.utils.errors import UserError, some_of

logger = logging.getLogger(__name__)

# Times that are nearer than this, in seconds, are the same.
_TIME_TOLERANCE = 1e-3
_SPLIT_TITLES = {"train": "training", "val": "validation", "test": "test"}


@DATASET_REGISTRY.register()
class Events(VideoDataset):
    """The whole videos of a split, each with the start, end and class of its events.

    With `LOCALISATION.FEATURE_DIR`, the catalog names feature files in place of videos.

    Args:
        cfg: The config of a localisation task. docs/localisation.md describes the annotations.
        split: "train", "val" or "test".

    Attributes:
        events: For each video, an array of shape (E, 3) with the start and end in seconds and the
            class index of its E events. An infinite end stands for the video's end.
        source: The file or folder of the annotations.
        ids: What the annotations call each video.
        is_published: Whether the annotations are in the format of ActivityNet or THUMOS14.
        facts: Each video's `duration` and `fps` according to such annotations, or zeros.
    """

    #: Where features are cached if `PROBE.CACHE_DIR` is unset. Empty for the user's cache folder.
    cache_dir = ""

    def load_catalog(self, cfg: CfgNode, split: str) -> Catalog:
        """Read and check a split's annotations, and set the attributes that describe its events.

        Args:
            cfg: The config.
            split: "train", "val" or "test".

        Returns:
            One entry for each video. Every label is -1, as the classes belong to the events.
        """
        if task_traits(cfg).predicts != "segments":
            raise UserError(f"The data set {type(self).__name__} needs TASK_NAME localisation.")
        layout = EventLayout(cfg)
        catalog = load_catalog(cfg, split, labelled=False, layout=layout)
        annotations = layout.annotations(split)
        classes = _find_classes(cfg, layout, annotations)
        event_rows = [
            row for row in range(len(annotations.rows.names)) if annotations.is_event(row)
        ]
        event_listing = annotations.rows.subset(event_rows)
        label_of_row = dict(
            zip(event_rows, classes.label_rows(event_listing).tolist(), strict=True)
        )
        raise_problems(event_listing.label_problems)

        names = [catalog.name(index) for index in range(len(catalog))]
        spans = annotations.rows.spans
        assert spans is not None
        self.events: list[np.ndarray] = []
        for name in names:
            rows = [row for row in annotations.rows_of_video[name] if row in label_of_row]
            events = np.array([(*spans[row], label_of_row[row]) for row in rows])
            self.events.append(distinct(events))
        self.source = annotations.rows.source
        self.ids = [annotations.ids[name] for name in names]
        self.is_published = bool(annotations.published)
        unknown = AnnotatedVideo(split="", events=[])
        # The events are dropped here, because `self.events` holds them.
        self.facts = [
            annotations.published.get(video_id, unknown)._replace(events=[])
            for video_id in self.ids
        ]
        catalog.class_names = classes.names
        self._check_classes(classes, split, layout.is_auto_split)
        return catalog

    def row(self, index: int) -> str:
        """Describe a video and its events, so that a resumed run notices changes to them.

        Args:
            index: The video's index.

        Returns:
            The video's name, followed by its events.
        """
        return f"{self.name(index)} {self.events[index].tolist()}"

    def fingerprint(self) -> str:
        """Hash the names and events of all videos.

        Returns:
            A SHA-256 hash in hex.
        """
        rows = "\n".join(map(self.row, range(len(self))))
        return hashlib.sha256(rows.encode(errors="replace")).hexdigest()

    def _check_classes(self, classes: Classes, split: str, is_auto_split: bool) -> None:
        """Raise an error for a split without events, and warn of classes that have none."""
        used_labels = set(np.concatenate(self.events)[:, 2].tolist())
        title = _SPLIT_TITLES[split]
        # A user's test set may come without its events, as ActivityNet's does.
        if not used_labels and (split != "test" or is_auto_split):
            message = f"{self.source} gives the {title} videos no event."
            if is_auto_split and split != "train":
                message += f" Annotate more videos, or set DATA.{split.upper()}_FRACTION 0."
            raise UserError(message)
        unused = [name for label, name in enumerate(classes.names) if label not in used_labels]
        if unused:
            logger.warning(f"No {title} video has an event of {some_of(unused)}.")
        if split == "train":
            for warning in spelling_warnings(classes.names):
                logger.warning(warning)


def distinct(events: np.ndarray) -> np.ndarray:
    """Sort (E, 3) rows of start, end and label, without repeated events and events of no length.

    No prediction could match such events.
    """
    kept: list[list[float]] = []
    latest_of_class: dict[float, list[float]] = {}
    for event in sorted(events.reshape(-1, 3).tolist()):
        start, end, label = event
        latest = latest_of_class.get(label)
        if latest and np.allclose(event, latest, rtol=0, atol=_TIME_TOLERANCE):
            continue
        if end - start >= _TIME_TOLERANCE:
            kept.append(event)
            latest_of_class[label] = event
    return np.array(kept).reshape(-1, 3)


def _find_classes(cfg: CfgNode, layout: EventLayout, annotations: Annotations) -> Classes:
    # The training listing has a row for each video, so it does not hold the events' labels.
    if classes := named_classes(cfg, layout, annotations.rows, by_training=False):
        return classes
    train = layout.find("train")
    if train and train.names:
        return classes_to_train(cfg, layout.annotations("train").rows)
    return classes_to_train(cfg, annotations.rows)
