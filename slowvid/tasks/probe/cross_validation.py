"""Cross-validation of heads inside the training set, on cached features in the CPU's memory."""

import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from slowvid.config import CfgNode, config_for_net
from slowvid.datasets.loading.batch_plan import BatchPlan
from slowvid.solver.solver import Solver
from slowvid.tasks.probe.candidates import CandidateHeads
from slowvid.utils.types import Batch

_VIDEOS_PER_CLUSTER = 5
# Fewer clusters would leave too little variety in each fold's training set.
_MIN_CLUSTERS = 20

#: Maps heads and a batch to the sum of the heads' training losses.
LossFunction = Callable[[CandidateHeads, Batch], Tensor]


class TrainingVideos(NamedTuple):
    """N training videos with their cached features."""

    #: `features`, `label` and any extra inputs, each with N rows.
    batch: Batch
    #: A number for each video's group. Spans of one file are in one group.
    groups: np.ndarray
    #: Whether a column, a pattern or the file names say which videos belong together.
    has_declared_groups: bool

    def rows(self, indices: np.ndarray) -> Batch:
        """Return the batch of some of the videos."""
        return {name: values[indices] for name, values in self.batch.items()}


def cluster_groups(groups: np.ndarray, features: Tensor) -> np.ndarray:
    """Merge similar groups into clusters of about five, by Ward's method.

    Args:
        groups: A number for the group of each of N videos.
        features: N x D standardised features.

    Returns:
        A number for each video's cluster.
    """
    from scipy.cluster import hierarchy  # Slow to import, and often not needed.

    numbers, groups = np.unique(groups, return_inverse=True)
    num_clusters = max(len(numbers) // _VIDEOS_PER_CLUSTER, _MIN_CLUSTERS)
    if num_clusters >= len(numbers):
        return groups
    means = np.stack([features.numpy()[groups == group].mean(0) for group in range(len(numbers))])
    return hierarchy.fcluster(hierarchy.ward(means), num_clusters, "maxclust")[groups]


def split_into_folds(
    labels: Tensor, groups: np.ndarray, num_folds: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the training and the held-out indices of each fold. A group is held out whole.

    Class numbers in `labels` are stratified. With a single video of each class nothing can be held
    out, so the only fold then has all videos on both sides.
    """
    from sklearn.model_selection import GroupKFold, StratifiedGroupKFold

    splitter_class, limit = GroupKFold, len(np.unique(groups))
    if labels.dim() == 1:
        splitter_class, limit = StratifiedGroupKFold, min(limit, int(labels.bincount().max()))
    if limit < 2:
        return [(np.arange(len(labels)), np.arange(len(labels)))]
    splitter = splitter_class(min(num_folds, limit), shuffle=True, random_state=0)
    with warnings.catch_warnings(action="ignore"):  # A rare class cannot be in every fold.
        folds = splitter.split(groups, labels.numpy() if labels.dim() == 1 else None, groups)
        return [(trained, held_out) for trained, held_out in folds if trained.size * held_out.size]


def train_on_folds(
    cfg: CfgNode,
    untrained: CandidateHeads,
    videos: TrainingVideos,
    groups: np.ndarray,
    loss_function: LossFunction,
) -> Iterator[tuple[Any, Batch]]:
    """Train a copy of the heads for each of `PROBE.FOLDS` folds, with the run's optimizer.

    Args:
        cfg: The run's config.
        untrained: The heads at their initial weights, on the CPU.
        videos: The training videos.
        groups: A number for each video. Videos with the same number are held out together.
        loss_function: The training loss.

    Yields:
        Each fold's trained heads, in eval mode, and the batch of its held-out videos.
    """
    for trained, held_out in split_into_folds(videos.batch["label"], groups, cfg.PROBE.FOLDS):
        heads = untrained.at_initial_weights().train()
        # The run's own random numbers must not depend on whether this has been called.
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            torch.default_generator.manual_seed(cfg.RNG_SEED)
            _train(config_for_net(cfg, "heads"), heads, videos, trained, loss_function)
        yield heads.eval(), videos.rows(held_out)


def _train(
    cfg: CfgNode,
    heads: CandidateHeads,
    videos: TrainingVideos,
    indices: np.ndarray,
    loss_function: LossFunction,
) -> None:
    batch_size = cfg.TRAIN.BATCH_SIZE * cfg.NUM_SHARDS
    plan = BatchPlan(
        [len(indices)],
        batch_size,
        max_epochs=cfg.SOLVER.MAX_EPOCH,
        max_steps=cfg.SOLVER.MAX_ITER,
        drop_last=False,
    )
    solver = Solver(heads, cfg)
    for step in range(plan.num_steps):
        clock = plan.clock(step)
        if clock.step_in_epoch == 0:
            shuffled = indices[torch.randperm(len(indices)).numpy()]
            batches = np.array_split(shuffled, math.ceil(len(indices) / batch_size))
        solver.prepare(clock)
        loss_function(heads, videos.rows(batches[clock.step_in_epoch])).backward()
        if solver.clip_norm or solver.clip_value:
            solver.clip()
        solver.optimizer.step()
