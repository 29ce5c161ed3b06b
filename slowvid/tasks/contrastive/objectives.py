"""What differs between MoCo, SimCLR, BYOL and SwAV. Their state is in the model's buffers."""

import logging
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from slowvid.config import CfgNode
from slowvid.config.defaults.run import procs_per_machine
from slowvid.models import options, set_norm_mode
from slowvid.models.contrastive import Encoded, MomentumEmbedder, PrototypeEmbedder
from slowvid.tasks.contrastive import losses
from slowvid.tasks.contrastive.losses import Term
from slowvid.tasks.contrastive.shuffle import choose_splits, shuffle, unshuffle
from slowvid.utils import distributed as du
from slowvid.utils.clock import Clock
from slowvid.utils.errors import UserError

logger = logging.getLogger(__name__)


class Pass(NamedTuple):
    """One forward pass, and what its loss may depend on."""

    #: The numbers of the views that were encoded.
    views: Sequence[int]
    encoded: Encoded
    #: N x D for every view of the batch, or nothing if the method has no key encoder.
    keys: Sequence[Tensor]
    clock: Clock


class Objective:
    """Each method takes the unwrapped network that `ContrastiveModel` builds for it as `model`."""

    #: The fewest views that a pass can learn from.
    views_in_a_pass = 2

    def __init__(self, cfg: CfgNode) -> None:
        self.cfg, self.settings = cfg, cfg.CONTRASTIVE
        self.global_batch = cfg.TRAIN.BATCH_SIZE * cfg.NUM_SHARDS
        self.videos_at_once = cfg.TRAIN.BATCH_SIZE // procs_per_machine(cfg)
        self.videos_at_once //= cfg.SOLVER.ACCUM_STEPS

    def prepare(self, model: Any) -> None:
        """Set up a model that is about to be trained."""

    def passes(self, count: int) -> list[range]:
        """Return the views of each forward and backward pass."""
        size = self.views_in_a_pass if self.settings.SEQUENTIAL else count
        return [range(first, first + size) for first in range(count - size + 1)]

    def learns(self, clock: Clock) -> bool:
        return True

    def keys(self, model: Any, views: Sequence[Sequence[Tensor]]) -> list[Tensor]:
        return []

    def terms(self, model: Any, done: Pass) -> list[Term]:
        """Return the losses whose sum is back-propagated."""
        raise NotImplementedError

    def remember(self, model: Any, first: Pass) -> None:
        """Update buffers, after the last backward pass."""

    def before_step(self, model: Any, clock: Clock) -> None:
        pass

    def after_step(self, model: Any, clock: Clock) -> None:
        pass


class SimClr(Objective):
    def prepare(self, model: Any) -> None:
        if self.videos_at_once == 1 and (
            not self.settings.SIMCLR_DIST_ON or du.get_world_size(self._group()) == 1
        ):
            raise UserError("SimCLR has no negatives in a batch of one. Raise TRAIN.BATCH_SIZE.")

    def terms(self, model: Any, done: Pass) -> list[Term]:
        keys = self.settings
        return [
            losses.simclr_loss(done.encoded.outputs, keys.T, keys.SIMCLR_DIST_ON, self._group())
        ]

    def _group(self) -> du.Group:
        return du.get_local_group() if self.settings.SIMCLR_LOCAL else None


class Swav(Objective):
    def before_step(self, model: PrototypeEmbedder, clock: Clock) -> None:
        model.prototypes_learn = clock.fractional_epoch >= self.settings.SWAV_FREEZE_EPOCHS

    def terms(self, model: PrototypeEmbedder, done: Pass) -> list[Term]:
        keys, clock, queued = self.settings, done.clock, None
        is_full = 0 < keys.SWAV_QEUE_LEN <= clock.step * self.global_batch
        if is_full and clock.fractional_epoch >= keys.SWAV_QUEUE_START_EPOCH:
            mine = model.queue_x[du.get_rank() :: du.get_world_size()].transpose(0, 1)
            queued = mine @ model.swav_prototypes.weight.detach().T
        return [losses.swav_loss(done.encoded.outputs, keys.T, queued)]

    def remember(self, model: PrototypeEmbedder, first: Pass) -> None:
        if self.settings.SWAV_QEUE_LEN:
            enqueue(model.queue_x, model.ptr, first.encoded.embeddings[:2].transpose(0, 1))

    def after_step(self, model: PrototypeEmbedder, clock: Clock) -> None:
        model.normalise_prototypes()


class _WithKeyEncoder(Objective):
    views_in_a_pass = 1

    def keys(self, model: MomentumEmbedder, views: Sequence[Sequence[Tensor]]) -> list[Tensor]:
        return [model.keys(view) for view in views]

    def terms(self, model: MomentumEmbedder, done: Pass) -> list[Term]:
        return [
            self.term(model, output, torch.stack([*done.keys[:view], *done.keys[view + 1 :]]))
            for view, output in zip(done.views, done.encoded.outputs, strict=True)
        ]

    def term(self, model: MomentumEmbedder, output: Tensor, other_keys: Tensor) -> Term:
        raise NotImplementedError

    def after_step(self, model: MomentumEmbedder, clock: Clock) -> None:
        rate = 1 - self.settings.MOMENTUM
        if self.settings.MOMENTUM_ANNEALING:
            rate *= (1 + math.cos(math.pi * (clock.step + 1) / clock.num_steps)) / 2
        model.follow(1 - rate)


class Byol(_WithKeyEncoder):
    def term(self, model: MomentumEmbedder, output: Tensor, other_keys: Tensor) -> Term:
        return losses.byol_loss(output, other_keys, self.settings.T)


class Moco(_WithKeyEncoder):
    def prepare(self, model: MomentumEmbedder) -> None:
        if self._needs_splits():
            splits = choose_splits(self.videos_at_once)
            set_norm_mode(model, splits=splits)
            if splits == 1:
                logger.warning(
                    f"A batch of {self.videos_at_once} on one rank cannot be split, so MoCo runs "
                    "without shuffle BN. An even batch of at least 4 can."
                )

    def learns(self, clock: Clock) -> bool:
        return clock.step >= self.filling_steps(clock)

    def before_step(self, model: MomentumEmbedder, clock: Clock) -> None:
        if clock.step == 0 and (steps := self.filling_steps(clock)):
            logger.info(f"The first {steps} steps only fill MoCo's queue.")

    def keys(self, model: MomentumEmbedder, views: Sequence[Sequence[Tensor]]) -> list[Tensor]:
        if self._norms_span_the_shuffle():
            return super().keys(model, views)
        group = self._group()
        shuffled = (shuffle(view, group) for view in views)
        return [unshuffle(model.keys(clips), order, group) for clips, order in shuffled]

    def term(self, model: MomentumEmbedder, output: Tensor, other_keys: Tensor) -> Term:
        return losses.moco_loss(output, other_keys, model.queue_x, self.settings.T)

    def remember(self, model: MomentumEmbedder, first: Pass) -> None:
        for keys in first.keys if self.settings.MOCO_MULTI_VIEW_QUEUE else first.keys[:1]:
            enqueue(model.queue_x, model.ptr, keys)

    def filling_steps(self, clock: Clock) -> int:
        """Within the first epoch, and so that even a very short run learns for half its time."""
        needed = self.settings.QUEUE_LEN // self.global_batch
        return min(needed, clock.steps_in_epoch, clock.num_steps // 2)

    def _group(self) -> du.Group:
        return du.get_local_group() if self.settings.LOCAL_SHUFFLE_BN else None

    def _ranks_in_shuffle(self) -> int:
        return du.get_local_size() if self.settings.LOCAL_SHUFFLE_BN else du.get_world_size()

    def _needs_splits(self) -> bool:
        has_splits = self.cfg.BN.NORM_TYPE == "sub_batchnorm" and self.cfg.BN.NUM_SPLITS > 1
        return self._ranks_in_shuffle() == 1 and not (has_splits or self._norms_span_the_shuffle())

    def _norms_span_the_shuffle(self) -> bool:
        if not self.cfg.BN.NORM_TYPE.startswith("sync"):
            return False
        sync = options.norm_sync(self.cfg)
        ranks = {"world": du.get_world_size(), "machine": du.get_local_size()}.get(str(sync), sync)
        return int(ranks) >= self._ranks_in_shuffle()


OBJECTIVES = {"moco": Moco, "simclr": SimClr, "byol": Byol, "swav": Swav}


def enqueue(ring: Tensor, position: Tensor, rows: Tensor) -> None:
    """Write all ranks' rows over a ring's oldest, from `position`. Any number of rows will do."""
    joined = du.all_gather([rows])[0]
    places = (position + torch.arange(len(joined), device=ring.device)) % len(ring)
    ring[places[-len(ring) :]] = joined[-len(ring) :].to(ring.dtype)
    position.add_(len(joined)).remainder_(len(ring))
