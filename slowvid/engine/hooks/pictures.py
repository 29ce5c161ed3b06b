"""Hooks that save the pictures of a task's `Output`, side by side."""

import os
import re

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from slowvid.config import CfgNode
from slowvid.engine.hooks.base import EvalProgress, Hook, Run
from slowvid.engine.hooks.records import TensorBoard
from slowvid.utils.clock import Clock, Period
from slowvid.utils.errors import UserError
from slowvid.utils.files import atomic_write
from slowvid.utils.types import Batch, Output

TRAIN_FOLDER = "visuals"
VAL_FOLDER = "val_visuals"


class TrainPictures(Hook):
    """A file a period, also in TensorBoard. Each sample has a row, a clip its middle frame."""

    def __init__(self, cfg: CfgNode) -> None:
        self.period = Period(cfg.TRAIN.VISUAL_PERIOD, cfg.TRAIN.VISUAL_UNIT)
        self.folder = os.path.join(cfg.OUTPUT_DIR, TRAIN_FOLDER)

    def after_step(self, run: Run, clock: Clock, batch: Batch, out: Output) -> None:
        if self.period.ends_with(clock):
            clips = _clips(out, "TRAIN.VISUAL_PERIOD")
            rows = _side_by_side([clip[:, clip.shape[1] // 2] for clip in clips])
            picture = torch.cat(list(rows), dim=1)
            _save(picture, f"{self.folder}/iter_{run.step:08d}.png")
            for board in (hook for hook in run.hooks if isinstance(hook, TensorBoard)):
                board.show(f"{TRAIN_FOLDER}/{', '.join(out.pictures)}", picture, run.step)


class ValPictures(Hook):
    """A file for each frame of the first videos, written by the rank that evaluates them."""

    def __init__(self, cfg: CfgNode) -> None:
        self.count = cfg.VAL.NUM_VISUALS
        self.folder = os.path.join(cfg.OUTPUT_DIR, VAL_FOLDER)

    def after_eval_step(self, run: Run, where: EvalProgress, batch: Batch, out: Output) -> None:
        for sample, index in enumerate(batch["index"].tolist() if where.split == "val" else []):
            if index < self.count:
                name = re.sub(r"[^\w.-]+", "_", where.names[sample]).strip("._")[-200:]
                folder = os.path.join(self.folder, where.set_name, name)
                frames = _side_by_side([clip[sample] for clip in _clips(out, "VAL.NUM_VISUALS")])
                for number, frame in enumerate(frames):
                    _save(frame, f"{folder}/{number:08d}-{run.step:06d}.png")


def _clips(out: Output, key: str) -> list[Tensor]:
    """Return each picture as N x T x 3 x H x W."""
    if not out.pictures:
        raise UserError(f"{key} is set, but this task draws no pictures here. Set it to 0.")
    return [p.detach() if p.dim() == 5 else p.detach()[:, None] for p in out.pictures.values()]


def _side_by_side(pictures: list[Tensor]) -> Tensor:
    """Join N x 3 x H x W pictures, each enlarged to the tallest, as uint8."""
    height = max(picture.shape[-2] for picture in pictures)
    panels = []
    for picture in pictures:
        if picture.is_floating_point():
            picture = (picture.float().clamp(0, 1) * 255).round()
        size = height, picture.shape[-1] * height // picture.shape[-2]
        panels.append(functional.interpolate(picture.float(), size).byte().cpu())
    return torch.cat(panels, dim=-1)


def _save(picture: Tensor, path: str) -> None:
    with atomic_write(path) as file:
        Image.fromarray(picture.permute(1, 2, 0).numpy()).save(file, "PNG")
