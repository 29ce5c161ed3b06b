"""The task that MAE, VideoMAE and MaskFeat share."""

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
from slowvid.models.masked.mvit import enlarged
from slowvid.models.masked.targets import Target
from slowvid.tasks.base import TASK_REGISTRY, Nets, Step, Task
from slowvid.tasks.masked.masks import Masking
from slowvid.utils.clock import Period
from slowvid.utils.errors import UserError
from slowvid.utils.seeding import derive_seed
from slowvid.utils.types import Batch, Output

_CLIPS_IN_A_PICTURE = 8
_GREY = 128


class Guess(NamedTuple):
    """What a network made of N clips."""

    #: Boolean, N x the grid of tokens.
    hidden: Tensor
    #: N x tokens x values.
    prediction: Tensor
    truth: Tensor

    def errors(self) -> tuple[Tensor, Tensor]:
        """Return, for each clip, the sum of its hidden tokens' squared errors, and their count."""
        by_token, hidden = (self.prediction - self.truth).square().mean(2), self.hidden.flatten(1)
        return (by_token * hidden).sum(1), hidden.sum(1)


@TASK_REGISTRY.register()
class Masked(Task):
    """Batches hold `frames`, uint8 N x views x T x H x W x 3. Each view gets its own mask."""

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
        Masking.from_config(self.cfg, _target(nets).grid)  # Refuses masks that do not fit.
        return nets

    def train_step(self, nets: Nets, batch: Batch, step: Step) -> Output:
        frames = self.pipeline.on_device(batch["frames"].flatten(0, 1))
        guess = self.guess(nets, frames, torch.randint(2**62, (len(frames),)).tolist())
        sums, counts = guess.errors()
        loss = sums.sum() / counts.sum().clamp_min(1)
        step.backward(loss)
        out = Output({"loss": loss})
        if Period(self.cfg.TRAIN.VISUAL_PERIOD, self.cfg.TRAIN.VISUAL_UNIT).ends_with(step.clock):
            shown = slice(0, _CLIPS_IN_A_PICTURE * (views := batch["frames"].shape[1]), views)
            out.pictures = self._pictures(nets, frames[shown], Guess(*(it[shown] for it in guess)))
        return out

    def eval_step(self, nets: Nets, batch: Batch) -> Output:
        """A view's mask follows from its video's place in the list, so that losses compare."""
        indices, losses, pictures = batch["index"].tolist(), [], {}
        for view, frames in enumerate(batch["frames"].unbind(1)):
            guess = self.guess(nets, frames, [derive_seed("mask", it, view) for it in indices])
            sums, counts = guess.errors()
            losses.append(sums / counts.clamp_min(1))
            if view == 0 and min(indices) < self.cfg.VAL.NUM_VISUALS:
                pictures = self._pictures(nets, frames, guess)
        return Output({"loss": torch.stack(losses).mean()}, pictures=pictures)

    def clip_features(self, net: Any, clips: Tensor) -> Tensor:
        return net.features([self.pipeline.normalize(clips)]).float()

    def guess(self, nets: Nets, frames: Tensor, seeds: Sequence[int]) -> Guess:
        """Hide a part of each clip of N x T x H x W x 3, and predict it."""
        clips, target = self.pipeline.normalize(frames), _target(nets)
        hidden = self.masks(target, seeds)
        num_visible = int((~hidden[0]).sum())
        if clips.is_cuda:  # A copy from other memory would wait for the GPU.
            hidden = hidden.pin_memory().to(clips.device, non_blocking=True)
        prediction = nets["model"](clips, hidden, num_visible).float()
        with torch.autocast(clips.device.type, enabled=False):
            return Guess(hidden, prediction, target(clips))

    def masks(self, target: Target, seeds: Sequence[int]) -> Tensor:
        """Return a boolean `target.grid` for each seed, on the CPU."""
        masking = Masking.from_config(self.cfg, target.grid)
        windows = np.stack([masking(np.random.default_rng(seed)) for seed in seeds])
        return enlarged(torch.from_numpy(windows), target.grid)

    @torch.no_grad()
    def _pictures(self, nets: Nets, frames: Tensor, guess: Guess) -> dict[str, Tensor]:
        clips, target = self.pipeline.normalize(frames), _target(nets)
        filled = torch.where(guess.hidden.flatten(1)[..., None], guess.prediction, guess.truth)
        truth, filled = (target.draw(it, clips).transpose(1, 2) for it in (guess.truth, filled))
        if self.cfg.DATA.REVERSE_INPUT_CHANNEL:
            truth, filled = truth.flip(2), filled.flip(2)
        covered = enlarged(guess.hidden, frames.shape[1:4])[..., None]
        seen = frames.to(torch.uint8).masked_fill(covered, _GREY).movedim(-1, 2)
        predicted_frames = slice(None, None, frames.shape[1] // truth.shape[1])
        return {"input": seen[:, predicted_frames], "reconstruction": filled, "target": truth}


def _target(nets: Nets) -> Target:
    """The network may be inside wrappers."""
    net: Any = next(it for it in nets["model"].modules() if isinstance(it, VideoModel))
    return net.target
