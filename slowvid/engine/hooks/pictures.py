"""Hooks that save the images in a task's `Output.pictures` as PNG files, side by side."""

import os
import re

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from slowvid.config import CfgNode
from slowvid.engine.hooks.base import EvalProgress, Hook, Run
from slowvid.engine.hooks.tensorboard import TensorBoard
from slowvid.runs.files import TRAIN_VISUALS_FOLDER, VAL_VISUALS_FOLDER
from slowvid.utils.clock import Clock, Period
from slowvid.utils.errors import UserError
from slowvid.utils.files import atomic_write
from slowvid.utils.types import Batch, Output

_MAX_FOLDER_NAME_LENGTH = 200


class TrainPictures(Hook):
    """Saves one image every `TRAIN.VISUAL_PERIOD`, and sends it to TensorBoard too.

    The image has a row for each sample of the batch. A clip is shown by its middle frame.
    """

    def __init__(self, cfg: CfgNode) -> None:
        self.period = Period(cfg.TRAIN.VISUAL_PERIOD, cfg.TRAIN.VISUAL_UNIT)
        self.folder = os.path.join(cfg.OUTPUT_DIR, TRAIN_VISUALS_FOLDER)

    def after_step(self, run: Run, clock: Clock, batch: Batch, out: Output) -> None:
        if not self.period.ends_with(clock):
            return
        clips = _pictures_as_clips(out, "TRAIN.VISUAL_PERIOD")
        middle_frames = [clip[:, clip.shape[1] // 2] for clip in clips]
        image = torch.cat(list(_side_by_side(middle_frames)), dim=1)
        _save_png(image, f"{self.folder}/iter_{run.step:08d}.png")
        for hook in run.hooks:
            if isinstance(hook, TensorBoard):
                tag = f"{TRAIN_VISUALS_FOLDER}/{', '.join(out.pictures)}"
                hook.add_image(tag, image, run.step)


class ValPictures(Hook):
    """Saves an image for each frame of the first `VAL.NUM_VISUALS` validation videos.

    The rank that evaluates a video writes the video's files.
    """

    def __init__(self, cfg: CfgNode) -> None:
        self.num_videos = cfg.VAL.NUM_VISUALS
        self.folder = os.path.join(cfg.OUTPUT_DIR, VAL_VISUALS_FOLDER)

    def after_eval_step(self, run: Run, where: EvalProgress, batch: Batch, out: Output) -> None:
        if where.split != "val":
            return
        for row, dataset_index in enumerate(batch["index"].tolist()):
            if dataset_index >= self.num_videos:
                continue
            safe_name = re.sub(r"[^\w.-]+", "_", where.names[row]).strip("._")
            folder = os.path.join(self.folder, where.set_name, safe_name[-_MAX_FOLDER_NAME_LENGTH:])
            clips = _pictures_as_clips(out, "VAL.NUM_VISUALS")
            for frame_index, frame in enumerate(_side_by_side([clip[row] for clip in clips])):
                _save_png(frame, f"{folder}/{frame_index:08d}-{run.step:06d}.png")


def _pictures_as_clips(out: Output, option: str) -> list[Tensor]:
    """Return each of `out.pictures` as N x T x 3 x H x W. `option` is what asked for them."""
    if not out.pictures:
        raise UserError(f"{option} is set, but this task draws no pictures here. Set it to 0.")
    clips = []
    for picture in out.pictures.values():
        has_time_axis = picture.dim() == 5
        clips.append(picture.detach() if has_time_axis else picture.detach()[:, None])
    return clips


def _side_by_side(batches: list[Tensor]) -> Tensor:
    """Join batches of N x 3 x H x W images from left to right, as uint8 on the CPU.

    Each batch is first enlarged to the height of the tallest.
    """
    height = max(images.shape[-2] for images in batches)
    panels = []
    for images in batches:
        if images.is_floating_point():
            images = (images.float().clamp(0, 1) * 255).round()
        width = images.shape[-1] * height // images.shape[-2]
        panels.append(functional.interpolate(images.float(), (height, width)).byte().cpu())
    return torch.cat(panels, dim=-1)


def _save_png(image: Tensor, path: str) -> None:
    with atomic_write(path) as file:
        Image.fromarray(image.permute(1, 2, 0).numpy()).save(file, "PNG")
