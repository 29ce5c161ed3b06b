"""A split's whole videos, each with its events."""

import hashlib
import logging

import numpy as np

from slowvid.config import CfgNode
from slowvid.config.tasks import task_traits
from slowvid.datasets.base import DATASET_REGISTRY
from slowvid.datasets.catalog import Catalog, load_catalog
from slowvid.datasets.catalog.classes import Classes, classes_to_train
from slowvid.datasets.catalog.loading import named_classes, spelling_doubts
from slowvid.datasets.events.layout import Annotations, EventLayout
from slowvid.datasets.events.published import Annotated
from slowvid.datasets.tables import raise_problems
from slowvid.datasets.video_dataset import VideoDataset
from slowvid.utils.errors import UserError, some_of

logger = logging.getLogger(__name__)

# In seconds: times that are nearer than this are the same.
_INSTANT = 1e-3
_TITLES = {"train": "training", "val": "validation", "test": "test"}


@DATASET_REGISTRY.register()
class Events(VideoDataset):
    """With `LOCALISATION.FEATURE_DIR`, its catalog names files of features in place of videos."""

    #: Where its features go without a `PROBE.CACHE_DIR`. By default into the user's cache.
    cache_dir = ""

    def load_catalog(self, cfg: CfgNode, split: str) -> Catalog:
        if task_traits(cfg).predicts != "segments":
            raise UserError(f"The data set {type(self).__name__} needs TASK_NAME localisation.")
        layout = EventLayout(cfg)
        catalog = load_catalog(cfg, split, labelled=False, layout=layout)
        own = layout.annotations(split)
        classes = _find_classes(cfg, layout, own)
        rows = list(filter(own.is_event, range(len(own.rows.names))))
        labelled = own.rows.part(rows)
        labels = dict(zip(rows, classes.label_rows(labelled).tolist(), strict=True))
        raise_problems(labelled.label_problems)

        names, times = list(map(catalog.name, range(len(catalog)))), own.rows.spans
        assert times is not None
        #: For each video, rows of start, end and label. An infinite end is the video's own.
        self.events = [
            distinct(np.array([(*times[n], labels[n]) for n in own.of_video[it] if n in labels]))
            for it in names
        ]
        #: The file or folder of the annotations, and what they call each video.
        self.source, self.ids = own.rows.source, [own.ids[name] for name in names]
        #: Whether they are of a public data set, and what else they then say of each video.
        self.is_published = bool(own.published)
        self.facts = [
            own.published.get(it, Annotated("", []))._replace(events=[]) for it in self.ids
        ]
        catalog.class_names = classes.names
        self._check_classes(classes, split, layout.is_divided)
        return catalog

    def row(self, index: int) -> str:
        return f"{self.name(index)} {self.events[index].tolist()}"

    def fingerprint(self) -> str:
        rows = "\n".join(map(self.row, range(len(self))))
        return hashlib.sha256(rows.encode(errors="replace")).hexdigest()

    def _check_classes(self, classes: Classes, split: str, is_divided: bool) -> None:
        seen = set(np.concatenate(self.events)[:, 2].tolist())
        # A given test set may come without its events, as ActivityNet's does.
        if not seen and (split != "test" or is_divided):
            advice = f" Annotate more videos, or set DATA.{split.upper()}_FRACTION 0."
            raise UserError(
                f"{self.source} gives the {_TITLES[split]} videos no event."
                + advice * (is_divided and split != "train")
            )
        if empty := [name for label, name in enumerate(classes.names) if label not in seen]:
            logger.warning(f"No {_TITLES[split]} video has an event of {some_of(empty)}.")
        for doubt in spelling_doubts(classes.names) if split == "train" else ():
            logger.warning(doubt)


def distinct(events: np.ndarray) -> np.ndarray:
    """Drop the rows that repeat another or have no length, as no prediction could match them."""
    kept: list[list[float]] = []
    latest: dict[float, list[float]] = {}
    for row in sorted(events.reshape(-1, 3).tolist()):
        start, end, label = row
        if label in latest and np.allclose(row, latest[label], rtol=0, atol=_INSTANT):
            continue
        if end - start >= _INSTANT:
            kept.append(row)
            latest[label] = row
    return np.array(kept).reshape(-1, 3)


def _find_classes(cfg: CfgNode, layout: EventLayout, annotations: Annotations) -> Classes:
    # The training listing has a row for each video, so it does not hold the events' labels.
    if classes := named_classes(cfg, layout, annotations.rows, by_training=False):
        return classes
    train = layout.find("train")
    if train and train.names:
        return classes_to_train(cfg, layout.annotations("train").rows)
    return classes_to_train(cfg, annotations.rows)
