"""Judging a probe's candidate heads on videos that they did not train on."""

import functools
import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from slowvid.datasets import SampleKey
from slowvid.tasks.classification import Classification
from slowvid.tasks.clips import combine_scores
from slowvid.tasks.probe.candidates import CandidateHeads, classifier_inputs
from slowvid.tasks.probe.cross_validation import TrainingVideos, cluster_groups, train_on_folds
from slowvid.tasks.probe.lookalikes import held_out_score
from slowvid.utils import distributed as du
from slowvid.utils.errors import UserError
from slowvid.utils.logging import FILE_ONLY
from slowvid.utils.types import Batch, Record

logger = logging.getLogger(__name__)

#: The most videos whose features are in memory at once. Enough for a mean and a standard deviation.
MAX_VIDEOS_IN_MEMORY = 1024
# Scores on fewer independent videos than this are mostly noise.
_FEW_GROUPS = 50


class HeadSelector:
    """Chooses the best head, by validation and by cross-validation inside the training set.

    Args:
        task: The probe, whose losses judge the heads.
    """

    def __init__(self, task: Classification) -> None:
        self._task = task
        self.cfg = task.cfg
        #: The data sets of cached features. The probe sets them, and there may be no validation.
        self.training_set: Any = None
        self.validation_set: Any = None
        #: The sentence that says which head was chosen last.
        self.latest_choice = ""
        # A result of the config and the data alone, so a resumed job computes the same again.
        self._fold_losses: Tensor | None = None

    def choose(self, candidates: CandidateHeads) -> None:
        """Choose the head and the weight of the prompts with the lowest loss on unseen videos."""
        shape = len(candidates.heads), len(candidates.prompt_weights)
        losses, judges = torch.zeros(shape, dtype=torch.float64), []
        if self.validation_set is not None:
            losses += self._validation_losses(candidates).cpu()
            judges.append("validation")
        if self._needs_cross_validation:
            if self._fold_losses is None:
                self._fold_losses = du.on_master(lambda: self._cross_validate(candidates))
            losses += self._fold_losses
            judges.append("cross-validation")
        best, weight_index = divmod(int(losses.nan_to_num(math.inf).argmin()), shape[1])
        candidates.choose(best)
        lr_factor, weight_decay_factor = candidates.factors[best]
        message = (
            f"Of {shape[0]} heads, the one with learning rate "
            f"{lr_factor * self.cfg.SOLVER.BASE_LR:g} and weight decay "
            f"{weight_decay_factor * self.cfg.SOLVER.WEIGHT_DECAY:g} has the lowest "
            f"{' and '.join(judges)} loss"
        )
        if candidates.prompts:
            prompt_weight = candidates.prompt_weights[weight_index]
            candidates.prompts.chosen_weight.fill_(prompt_weight)
            message += f", with a weight of {prompt_weight:g} on the prompts"
        self.latest_choice = f"{message}."
        logger.info(self.latest_choice, extra={FILE_ONLY: True})

    def lookalike_check(self, candidates: CandidateHeads) -> Record:
        """Return the record that `Probe.lookalike_check` describes."""
        videos = self._training_videos if self.cfg.PROBE.FOLDS else None
        if not videos or videos.has_declared_groups or len(set(videos.groups)) < _FEW_GROUPS:
            return {}
        best = candidates.only_chosen()
        prompt_weight = best.prompts.chosen_weight if best.prompts else 0.0
        splits = {"by_video": videos.groups, "by_cluster": self._clusters(best, videos.groups)}
        check: Record = {}
        for name, groups in splits.items():
            scores, labels = [], []
            for heads, batch in train_on_folds(self.cfg, best, videos, groups, self._loss_of_heads):
                scores.append(self._scores_of_head(heads, 0, prompt_weight, batch))
                labels.append(batch["label"])
            all_scores = torch.cat(scores).nan_to_num()
            check["metric"], check[name] = held_out_score(
                self._task.target_kind, all_scores, torch.cat(labels)
            )
        return check

    def classifier_inputs(self, heads: CandidateHeads) -> Tensor:
        """Return what the heads' linear layer reads of the training videos, as N x width."""
        batch = self._training_videos.batch
        return classifier_inputs(heads.heads[0], batch["features"], self._task.extra_inputs(batch))

    def losses_by_head(self, heads: nn.Module, logits: Tensor, labels: Tensor) -> Tensor:
        """Return the training loss of each head, from logits of heads x N x views x classes."""
        return torch.stack([self._task.loss_of_logits(rows, labels, heads) for rows in logits])

    def _loss_of_heads(self, heads: CandidateHeads, batch: Batch) -> Tensor:
        logits = heads(batch["features"], self._task.extra_inputs(batch))
        return self.losses_by_head(heads, logits, batch["label"]).sum()

    @torch.no_grad()
    def _scores_of_head(
        self, heads: CandidateHeads, index: int, prompt_weight: float | Tensor, batch: Batch
    ) -> Tensor:
        inputs = self._task.extra_inputs(batch)
        scores = heads.scores(index, prompt_weight, batch["features"], inputs)
        return combine_scores(scores, self.cfg)

    def _summed_losses(self, heads: CandidateHeads, batch: Batch) -> Tensor:
        """Return the evaluation loss, summed over a batch's videos, as heads x prompt weights."""
        losses = [
            self._task.loss_of_scores(
                self._scores_of_head(heads, index, prompt_weight, batch), batch["label"], heads
            )
            for index in range(len(heads.heads))
            for prompt_weight in heads.prompt_weights
        ]
        return torch.stack(losses).view(len(heads.heads), -1).double() * len(batch["label"])

    def _validation_losses(self, candidates: CandidateHeads) -> Tensor:
        """Return `_summed_losses` of the validation set. All ranks share the videos."""
        dataset, device = self.validation_set, candidates.chosen.device
        shape = len(candidates.heads), len(candidates.prompt_weights)
        losses = torch.zeros(shape, dtype=torch.float64, device=device)
        rank_indices = range(du.get_rank(), len(dataset), du.get_world_size())
        if all(dataset.name(index) in dataset.unreadable for index in range(len(dataset))):
            raise UserError("No validation video can be read. `slowvid check` lists the bad files.")
        candidates.eval()
        for start in range(0, len(rank_indices), MAX_VIDEOS_IN_MEMORY):
            indices = rank_indices[start : start + MAX_VIDEOS_IN_MEMORY]
            if samples := readable_samples(dataset, indices):
                batch = {name: rows.to(device) for name, rows in dataset.collate(samples).items()}
                losses += self._summed_losses(candidates, batch)
        return du.all_reduce([losses], op="sum")[0]

    @functools.cached_property
    def _needs_cross_validation(self) -> bool:
        """Whether the validation set is missing, or too small to choose a head by itself."""
        dataset = self.validation_set or ()
        groups = {self.validation_set.group_of(index) for index in range(len(dataset))}
        return bool(self.cfg.PROBE.FOLDS) and len(groups) < _FEW_GROUPS

    def _cross_validate(self, candidates: CandidateHeads) -> Tensor:
        """Return `_summed_losses` of the training videos, from heads that did not train on them."""
        videos, untrained = self._training_videos, candidates.at_initial_weights()
        groups, labels = videos.groups, videos.batch["label"]
        num_classes = len(labels.unique()) if labels.dim() == 1 else 1
        if len(set(groups)) < 2 * num_classes:
            # Holding out one of so few recordings could take a whole class out of training.
            groups = self._clusters(untrained, np.arange(len(groups)))
        elif not videos.has_declared_groups:
            groups = self._clusters(untrained, groups)
        folds = train_on_folds(self.cfg, untrained, videos, groups, self._loss_of_heads)
        return torch.stack([self._summed_losses(heads, batch) for heads, batch in folds]).sum(0)

    def _clusters(self, heads: CandidateHeads, groups: np.ndarray) -> np.ndarray:
        return cluster_groups(groups, self.classifier_inputs(heads))

    @functools.cached_property
    def _training_videos(self) -> TrainingVideos:
        """The first training set or, if it is large, a random part of it."""
        dataset = self.training_set
        shuffled = np.random.default_rng(0).permutation(len(dataset)).tolist()
        readable = [index for index in shuffled if dataset.name(index) not in dataset.unreadable]
        indices = sorted(readable[:MAX_VIDEOS_IN_MEMORY])
        _, groups = np.unique([dataset.group_of(index) for index in indices], return_inverse=True)
        has_groups = any(kind != "videos" for _, kind in dataset.named_groups().groups)
        batch = dataset.collate(readable_samples(dataset, indices))
        tensors = {name: rows for name, rows in batch.items() if isinstance(rows, Tensor)}
        return TrainingVideos(tensors, groups, has_groups)


def readable_samples(dataset: Any, indices: Sequence[int]) -> list[dict[str, Any]]:
    """Return the samples at `indices` of a data set of features, without the unreadable videos."""
    readable = (index for index in indices if dataset.name(index) not in dataset.unreadable)
    return [dataset[SampleKey(index)] for index in readable]
