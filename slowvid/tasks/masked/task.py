"""The task of masked pre-training, which MAE, VideoMAE and MaskFeat share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from slowvid.config import CfgNode
from slowvid.config.rules import one_of
from slowvid.datasets import Dataset
from slowvid.datasets.pipeline import DEVICE_KEYS, ClipPipeline
from slowvid.datasets.pretraining import build_unlabelled
from slowvid.models import VideoModel, build_model
from slowvid.models.masked.mvit import upsample_mask
from slowvid.models.masked.targets import Target
from slowvid.tasks.base import TASK_REGISTRY, Nets, Step, Task
from slowvid.tasks.masked.masks import Masking
from slowvid.utils.clock import Period
from slowvid.utils.errors import UserError
from slowvid.utils.seeding import derive_seed
from slowvid.utils.types import Batch, Output

_MAX_CLIPS_SHOWN = 8
_GREY = 128


class Reconstruction(NamedTuple):
    """A network's reconstruction of N masked clips."""

    #: Boolean N x time x height x width, true where a token is hidden.
    hidden: Tensor
    #: Both are N x tokens x the values of a token.
    prediction: Tensor
    truth: Tensor

    def errors(self) -> tuple[Tensor, Tensor]:
        """Return, for each clip, the sum of its hidden tokens' squared errors, and their count."""
        token_errors = (self.prediction - self.truth).square().mean(2)
        hidden = self.hidden.flatten(1)
        return (token_errors * hidden).sum(1), hidden.sum(1)


@TASK_REGISTRY.register()
class Masked(Task):
    """Trains an encoder without labels, to reconstruct the hidden tokens of clips.

    A batch holds `frames`, uint8 N x views x T x H x W x 3. Each view gets its own mask. The loss
    is the mean squared error over the hidden tokens.

    Args:
        cfg: The run's config.
    """

    fixed_keys = ("MASK",)
    recipe_keys = ("MODEL.LOSS_FUNC", *DEVICE_KEYS)

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__(cfg)
        if not cfg.MASK.ENABLE:
            raise UserError(f"TASK_NAME {cfg.TASK_NAME} needs MASK.ENABLE True.")
        for problem in one_of(cfg, "MODEL.LOSS_FUNC", ("multi_mse", "cross_entropy")):
            raise UserError(f"{problem} Masked pre-training always takes the squared error.")
        self.pipeline = ClipPipeline.from_config(cfg)

    @staticmethod
    def build_dataset(cfg: CfgNode, split: str) -> Dataset:
        return build_unlabelled(cfg, split)

    def build_nets(self) -> dict[str, nn.Module]:
        nets = {"model": build_model(self.cfg)}
        Masking.from_config(self.cfg, _target(nets).grid)  # Raises if the masks do not fit.
        return nets

    def train_step(self, nets: Nets, batch: Batch, step: Step) -> Output:
        frames = self.pipeline.on_device(batch["frames"].flatten(0, 1))
        guess = self.guess(nets, frames, torch.randint(2**62, (len(frames),)).tolist())
        sums, counts = guess.errors()
        loss = sums.sum() / counts.sum().clamp_min(1)
        step.backward(loss)
        out = Output({"loss": loss})
        if Period(self.cfg.TRAIN.VISUAL_PERIOD, self.cfg.TRAIN.VISUAL_UNIT).ends_with(step.clock):
            num_views = batch["frames"].shape[1]
            shown = slice(0, _MAX_CLIPS_SHOWN * num_views, num_views)  # Each video's first view.
            shown_guess = Reconstruction(*(tensor[shown] for tensor in guess))
            out.pictures = self._pictures(nets, frames[shown], shown_guess)
        return out

    def eval_step(self, nets: Nets, batch: Batch) -> Output:
        """Compute the loss. Masks are seeded by the video's index, so epochs are comparable."""
        indices, losses, pictures = batch["index"].tolist(), [], {}
        for view, frames in enumerate(batch["frames"].unbind(1)):
            seeds = [derive_seed("mask", index, view) for index in indices]
            guess = self.guess(nets, frames, seeds)
            sums, counts = guess.errors()
            losses.append(sums / counts.clamp_min(1))
            if view == 0 and min(indices) < self.cfg.VAL.NUM_VISUALS:
                pictures = self._pictures(nets, frames, guess)
        return Output({"loss": torch.stack(losses).mean()}, pictures=pictures)

    def clip_features(self, net: Any, clips: Tensor) -> Tensor:
        return net.features([self.pipeline.normalize(clips)]).float()

    def guess(self, nets: Nets, frames: Tensor, seeds: Sequence[int]) -> Reconstruction:
        """Hide a part of each clip, and reconstruct it.

        Args:
            nets: The networks, wrapped or not.
            frames: N x T x H x W x 3, from 0 to 255.
            seeds: The seed of each clip's mask.

        Returns:
            The masks, and the predicted and the true values of every token.
        """
        clips, target = self.pipeline.normalize(frames), _target(nets)
        hidden = self.masks(target, seeds)
        num_visible = int((~hidden[0]).sum())
        if clips.is_cuda:  # A copy from unpinned memory would wait for the GPU.
            hidden = hidden.pin_memory().to(clips.device, non_blocking=True)
        prediction = nets["model"](clips, hidden, num_visible).float()
        with torch.autocast(clips.device.type, enabled=False):
            return Reconstruction(hidden, prediction, target(clips))

    def masks(self, target: Target, seeds: Sequence[int]) -> Tensor:
        """Draw a mask for each seed.

        Args:
            target: What the network predicts. Its `grid` is the tokens' time, height and width.
            seeds: N seeds.

        Returns:
            Boolean N x time x height x width, on the CPU. It is true where a token is hidden.
        """
        masking = Masking.from_config(self.cfg, target.grid)
        windows = np.stack([masking(np.random.default_rng(seed)) for seed in seeds])
        return upsample_mask(torch.from_numpy(windows), target.grid)

    @torch.no_grad()
    def _pictures(self, nets: Nets, frames: Tensor, guess: Reconstruction) -> dict[str, Tensor]:
        """Return the masked input, the reconstruction and the target, as N x T x 3 x H x W each."""
        clips, target = self.pipeline.normalize(frames), _target(nets)
        filled = torch.where(guess.hidden.flatten(1)[..., None], guess.prediction, guess.truth)
        truth = target.draw(guess.truth, clips).transpose(1, 2)
        filled = target.draw(filled, clips).transpose(1, 2)
        if self.cfg.DATA.REVERSE_INPUT_CHANNEL:
            truth, filled = truth.flip(2), filled.flip(2)
        covered = upsample_mask(guess.hidden, frames.shape[1:4])[..., None]
        seen = frames.to(torch.uint8).masked_fill(covered, _GREY).movedim(-1, 2)
        predicted_frames = slice(None, None, frames.shape[1] // truth.shape[1])
        return {"input": seen[:, predicted_frames], "reconstruction": filled, "target": truth}


def _target(nets: Nets) -> Target:
    """Return the `Target` of the main network, which may be inside wrappers."""
    net: Any = next(module for module in nets["model"].modules() if isinstance(module, VideoModel))
    return net.target
