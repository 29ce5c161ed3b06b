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
    """One forward pass over some of the views, with everything that its loss may depend on.

    Attributes:
        views: The indices of the views that were encoded.
        encoded: The network's output for those views.
        keys: The key encoder's N x D embeddings for every view of the batch. It is empty for a
            method without a key encoder.
        clock: The position of the step in the run.
    """

    views: Sequence[int]
    encoded: Encoded
    keys: Sequence[Tensor]
    clock: Clock


class Objective:
    """The part of contrastive training that differs between methods. A subclass writes `terms`.

    An objective holds no state: queues and the key encoder are part of the network.

    Args:
        cfg: The run's config.

    Attributes:
        settings: The config's `CONTRASTIVE` section.
        global_batch: The number of videos in one optimizer step, over all ranks.
        videos_at_once: The number of videos in one rank's micro-batch.
    """

    #: The fewest views that a pass can learn from.
    views_in_a_pass = 2

    def __init__(self, cfg: CfgNode) -> None:
        self.cfg, self.settings = cfg, cfg.CONTRASTIVE
        self.global_batch = cfg.TRAIN.BATCH_SIZE * cfg.NUM_SHARDS
        self.videos_at_once = cfg.TRAIN.BATCH_SIZE // procs_per_machine(cfg)
        self.videos_at_once //= cfg.SOLVER.ACCUM_STEPS

    def prepare(self, model: Any) -> None:
        """Set up a network that is about to be trained.

        Args:
            model: The unwrapped network.
        """

    def passes(self, count: int) -> list[range]:
        """Divide the views among forward and backward passes.

        Args:
            count: The number of views of each video.

        Returns:
            The indices of the views in each pass. Without `CONTRASTIVE.SEQUENTIAL` there is one.
        """
        size = self.views_in_a_pass if self.settings.SEQUENTIAL else count
        return [range(first, first + size) for first in range(count - size + 1)]

    def learns(self, clock: Clock) -> bool:
        """Decide whether a step updates the weights.

        Args:
            clock: The position of the step in the run.

        Returns:
            False if the step only fills the queue.
        """
        return True

    def keys(self, model: Any, views: Sequence[Sequence[Tensor]]) -> list[Tensor]:
        """Run the key encoder, if the method has one.

        Args:
            model: The unwrapped network.
            views: For each view, N x 3 x T x H x W for each pathway.

        Returns:
            N x D for each view, or an empty list.
        """
        return []

    def terms(self, model: Any, done: Pass) -> list[Term]:
        """Compute the losses of a pass.

        Args:
            model: The unwrapped network.
            done: The forward pass.

        Returns:
            The terms whose sum is back-propagated.
        """
        raise NotImplementedError

    def remember(self, model: Any, first: Pass) -> None:
        """Update buffers such as the queue, after the last backward pass.

        Args:
            model: The unwrapped network.
            first: The micro-batch's first forward pass.
        """

    def before_step(self, model: Any, clock: Clock) -> None:
        """Prepare for an optimizer step.

        Args:
            model: The unwrapped network.
            clock: The position of the step in the run.
        """

    def after_step(self, model: Any, clock: Clock) -> None:
        """Change the network after an optimizer step, as by updating the key encoder.

        Args:
            model: The unwrapped network.
            clock: The position of the step in the run.
        """


class SimClr(Objective):
    """SimCLR: a video's views are positives, and the other videos in the batch are negatives."""

    def prepare(self, model: Any) -> None:
        if self.videos_at_once == 1 and (
            not self.settings.SIMCLR_DIST_ON or du.get_world_size(self._group()) == 1
        ):
            raise UserError("SimCLR has no negatives in a batch of one. Raise TRAIN.BATCH_SIZE.")

    def terms(self, model: Any, done: Pass) -> list[Term]:
        temperature, gather = self.settings.T, self.settings.SIMCLR_DIST_ON
        return [losses.simclr_loss(done.encoded.outputs, temperature, gather, self._group())]

    def _group(self) -> du.Group:
        return du.get_local_group() if self.settings.SIMCLR_LOCAL else None


class Swav(Objective):
    """SwAV: each view predicts the prototypes to which another view is assigned."""

    def before_step(self, model: PrototypeEmbedder, clock: Clock) -> None:
        model.prototypes_learn = clock.fractional_epoch >= self.settings.SWAV_FREEZE_EPOCHS

    def terms(self, model: PrototypeEmbedder, done: Pass) -> list[Term]:
        settings, clock, queued = self.settings, done.clock, None
        is_full = 0 < settings.SWAV_QEUE_LEN <= clock.step * self.global_batch
        if is_full and clock.fractional_epoch >= settings.SWAV_QUEUE_START_EPOCH:
            local_queue = model.queue_x[du.get_rank() :: du.get_world_size()].transpose(0, 1)
            queued = local_queue @ model.swav_prototypes.weight.detach().T
        return [losses.swav_loss(done.encoded.outputs, settings.T, queued)]

    def remember(self, model: PrototypeEmbedder, first: Pass) -> None:
        if self.settings.SWAV_QEUE_LEN:
            enqueue(model.queue_x, model.ptr, first.encoded.embeddings[:2].transpose(0, 1))

    def after_step(self, model: PrototypeEmbedder, clock: Clock) -> None:
        model.normalise_prototypes()


class _WithKeyEncoder(Objective):
    """A method whose targets come from a moving average of the encoder, the key encoder."""

    views_in_a_pass = 1

    def keys(self, model: MomentumEmbedder, views: Sequence[Sequence[Tensor]]) -> list[Tensor]:
        return [model.keys(view) for view in views]

    def terms(self, model: MomentumEmbedder, done: Pass) -> list[Term]:
        return [
            self.term(model, output, torch.stack([*done.keys[:view], *done.keys[view + 1 :]]))
            for view, output in zip(done.views, done.encoded.outputs, strict=True)
        ]

    def term(self, model: MomentumEmbedder, output: Tensor, other_keys: Tensor) -> Term:
        """Compute the loss of one view.

        Args:
            model: The unwrapped network.
            output: N x D, the network's output for the view.
            other_keys: (V - 1) x N x D, the keys of the other views.

        Returns:
            The view's term of the loss.
        """
        raise NotImplementedError

    def after_step(self, model: MomentumEmbedder, clock: Clock) -> None:
        update_rate = 1 - self.settings.MOMENTUM
        if self.settings.MOMENTUM_ANNEALING:
            update_rate *= (1 + math.cos(math.pi * (clock.step + 1) / clock.num_steps)) / 2
        model.follow(1 - update_rate)


class Byol(_WithKeyEncoder):
    """BYOL: each view predicts the keys of the other views. There are no negatives."""

    def term(self, model: MomentumEmbedder, output: Tensor, other_keys: Tensor) -> Term:
        return losses.byol_loss(output, other_keys, self.settings.T)


class Moco(_WithKeyEncoder):
    """MoCo: the positives are the other views' keys, and the negatives a queue of earlier keys.

    Args:
        cfg: The run's config.
    """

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
        steps = self.filling_steps(clock)
        if clock.step == 0 and steps:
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
        keys_by_view = first.keys if self.settings.MOCO_MULTI_VIEW_QUEUE else first.keys[:1]
        for keys in keys_by_view:
            enqueue(model.queue_x, model.ptr, keys)

    def filling_steps(self, clock: Clock) -> int:
        """Count the first steps, which fill the queue and do not update the weights.

        Args:
            clock: Any position in the run.

        Returns:
            The steps that the queue needs, but at most an epoch, and at most half of the run.
        """
        needed = self.settings.QUEUE_LEN // self.global_batch
        return min(needed, clock.steps_in_epoch, clock.num_steps // 2)

    def _group(self) -> du.Group:
        return du.get_local_group() if self.settings.LOCAL_SHUFFLE_BN else None

    def _ranks_in_shuffle(self) -> int:
        return du.get_local_size() if self.settings.LOCAL_SHUFFLE_BN else du.get_world_size()

    def _needs_splits(self) -> bool:
        """Tell whether one rank's batch must be split, for lack of ranks to shuffle among."""
        has_splits = self.cfg.BN.NORM_TYPE == "sub_batchnorm" and self.cfg.BN.NUM_SPLITS > 1
        return self._ranks_in_shuffle() == 1 and not (has_splits or self._norms_span_the_shuffle())

    def _norms_span_the_shuffle(self) -> bool:
        """Tell whether batch norm is synchronised over all the ranks that would shuffle."""
        if not self.cfg.BN.NORM_TYPE.startswith("sync"):
            return False
        sync = options.norm_sync(self.cfg)
        named_sizes = {"world": du.get_world_size(), "machine": du.get_local_size()}
        synced_ranks = int(named_sizes.get(str(sync), sync))
        return synced_ranks >= self._ranks_in_shuffle()


OBJECTIVES = {"moco": Moco, "simclr": SimClr, "byol": Byol, "swav": Swav}


def enqueue(ring: Tensor, position: Tensor, rows: Tensor) -> None:
    """Write all ranks' rows over the oldest rows of a ring buffer, and advance its `position`."""
    joined = du.all_gather([rows])[0]
    places = (position + torch.arange(len(joined), device=ring.device)) % len(ring)
    # If there are more rows than fit, only the last ones are kept.
    ring[places[-len(ring) :]] = joined[-len(ring) :].to(ring.dtype)
    position.add_(len(joined)).remainder_(len(ring))
