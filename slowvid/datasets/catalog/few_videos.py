"""Shortening a catalog for a debugging run, which then decodes, hashes and caches few videos."""

from slowvid.config import CfgNode
from slowvid.datasets.catalog.catalog import Catalog

_EVALUATION_VIDEOS = 8
_TRAINING_BATCHES = 2


def shortened_for_debugging(catalog: Catalog, cfg: CfgNode, split: str) -> Catalog:
    """Return a few videos of every class for a quick or an overfitting run, and else `catalog`."""
    if not (cfg.DEBUG_RUN.QUICK or cfg.DEBUG_RUN.OVERFIT_STEPS):
        return catalog
    count = _EVALUATION_VIDEOS
    if split == "train":
        if cfg.MULTIGRID.LONG_CYCLE or cfg.MULTIGRID.SHORT_CYCLE:
            return catalog  # Its batches are many times as large.
        count = _TRAINING_BATCHES * cfg.TRAIN.BATCH_SIZE * cfg.NUM_SHARDS
    if len(catalog) <= count:
        return catalog
    chosen = set(range(0, len(catalog), len(catalog) // count)[:count])
    # Metrics such as the AUC, and the choice of thresholds, need every class.
    covered = {label for index in chosen for label in catalog.classes(index)}
    for index in range(len(catalog)):
        if not covered.issuperset(catalog.classes(index)):
            chosen.add(index)
            covered.update(catalog.classes(index))
    return catalog.subset(sorted(chosen))
