"""Measuring how long a new run's training clips are, which becomes `DATA.CLIP_SECONDS`."""

import logging
from collections.abc import Mapping

import numpy as np

from slowvid.config import CfgNode
from slowvid.config.loading import with_derived_values
from slowvid.datasets import Dataset
from slowvid.datasets.catalog import Catalog
from slowvid.datasets.catalog.long_spans import long_spans, video_lengths
from slowvid.engine.job.sets import build_sets
from slowvid.tasks.base import task_class
from slowvid.utils import distributed as du

logger = logging.getLogger(__name__)

# Enough for a median.
_VIDEOS_TO_MEASURE = 51


def with_clip_length(
    cfg: CfgNode, training_sets: dict[str, Dataset]
) -> tuple[CfgNode, dict[str, Dataset]]:
    """Fill in `DATA.CLIP_SECONDS` for a run that starts afresh. Call this on every rank.

    Returns:
        The config, and the training sets. They are built again if they have long spans to cut.
    """
    catalogs = _catalogs(training_sets)
    if cfg.DATA.CLIP_SECONDS or not catalogs or task_class(cfg).predicts != "scores":
        return cfg, training_sets
    seconds = du.on_master(lambda: clip_seconds(cfg, catalogs[0]))
    if not seconds:
        return cfg, training_sets
    logger.info(f"The training clips last about {seconds:g} s, the default window of `predict`.")
    cfg = with_derived_values(cfg, {"DATA.CLIP_SECONDS": seconds}, "the training set")
    if any(long_spans(catalog, cfg) for catalog in catalogs):
        return build_sets(cfg, "train")
    return cfg, training_sets


def _catalogs(training_sets: Mapping[str, Dataset]) -> list[Catalog]:
    # A data set of cached features keeps the data set of its videos as `videos`.
    video_sets = (getattr(dataset, "videos", dataset) for dataset in training_sets.values())
    catalogs = (getattr(videos, "catalog", None) for videos in video_sets)
    return [catalog for catalog in catalogs if isinstance(catalog, Catalog)]


def clip_seconds(cfg: CfgNode, catalog: Catalog) -> float:
    """Return the usual length of the catalog's videos or spans, or 0 if none is needed or known."""
    if cfg.DATA.SAMPLING_RATE:  # Such clips have a length of their own.
        return 0.0
    # Corrections must not change the window of the model whose predictions they correct.
    rows = np.flatnonzero(~catalog.is_extra).tolist()
    spans = [catalog.span(index) or (0.0, None) for index in rows]
    span_lengths = [end - start for start, end in spans if end is not None]
    if 2 * len(span_lengths) >= len(rows) > 0:
        # In a table of events, the long stretches between them may be half of the rows.
        return round(float(np.quantile(span_lengths, 0.25, method="lower")), 4)
    whole = [index for index in rows if catalog.span(index) is None]
    sample = np.random.default_rng(0).permutation(whole)[:_VIDEOS_TO_MEASURE].tolist()
    lengths = video_lengths([catalog.path(index) for index in sample], cfg)
    return round(float(np.median(list(lengths.values()))), 4) if lengths else 0.0
