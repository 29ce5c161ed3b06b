"""From a video to a feature for each of its windows. Training and `predict` share this."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from slowvid.config import CfgNode
from slowvid.config.defaults.loader import split_option
from slowvid.config.defaults.run import procs_per_machine
from slowvid.datasets import ClipPipeline, DecodeError
from slowvid.datasets.decoder import Video
from slowvid.datasets.decoder.video import Tick
from slowvid.datasets.sampling.windows import WindowViews, window_views
from slowvid.models.precision import Precision
from slowvid.models.pretrained.build import build_backbone
from slowvid.tasks.clips import over_views
from slowvid.utils.errors import UserError
from slowvid.utils.workers import WorkerHeartbeat


class MotionEnergy(nn.Module):
    """The demo's backbone, which has no weights: how well frames match their shifted neighbours."""

    width = 32

    def forward(self, clips: Tensor) -> Tensor:
        """As `Backbone.forward`, without steps in time."""
        grey = clips.float().mean(2)
        now, then = grey[:, 1:], grey[:, :-1]
        maps = [
            (now * then.roll(shift, axis) - then * now.roll(shift, axis)).mean(1)
            for axis, shift in itertools.product((2, 3), (1, 2))
        ]
        maps += [(now - then).abs().mean(1), *clips.mean(1).unbind(1)]
        return functional.adaptive_avg_pool2d(torch.stack(maps, 1), 2).flatten(1)[:, None]


def frozen_backbone(cfg: CfgNode) -> Any:
    if not cfg.MODEL.BACKBONE:
        return MotionEnergy()
    backbone = build_backbone(cfg)
    backbone.drop_text_encoder()
    return backbone


def read_windows(
    video: Video, pipeline: ClipPipeline, cfg: CfgNode, heartbeat: WorkerHeartbeat
) -> Iterator[WindowViews]:
    """Decode once, in bounded memory. It needs no device, so a process of its own can do it."""

    def play() -> Iterator[Tick]:
        for tick in video.play(cfg.DATA.TARGET_FPS):
            heartbeat()
            yield tick

    keys = cfg.LOCALISATION
    try:
        yield from window_views(play(), pipeline.views, keys.WINDOW, keys.STRIDE)
    except UserError:
        raise
    except Exception as error:  # An odd file can surface as nearly any exception.
        raise DecodeError(f"cannot be read ({type(error).__name__}: {error}).") from error


class WindowEncoder:
    def __init__(self, cfg: CfgNode, pipeline: ClipPipeline, precision: Precision) -> None:
        self._cfg, self._pipeline, self._precision = cfg, pipeline, precision
        self._backbone: Any = precision.place(frozen_backbone(cfg))
        self._record = np.dtype([("end", "f8"), ("feature", "f4", (self._backbone.width,))])
        clips = split_option(cfg, "test", "BATCH_SIZE") // procs_per_machine(cfg)
        self._at_once = max(clips // pipeline.views.count, 1)

    def __call__(self, windows: Iterable[WindowViews], name: str) -> Iterator[np.ndarray]:
        """Yield batches of records: a window's `end` in seconds, and its views' mean `feature`."""
        windows = iter(windows)
        while batch := list(itertools.islice(windows, self._at_once)):
            views = torch.from_numpy(np.concatenate([it.views for it in batch]))
            rows = over_views(self._encode, views[None].to(self._precision.device), self._cfg)[0]
            if not rows.isfinite().all():
                raise DecodeError(f"{name}: its features are not finite.")
            records = np.empty(len(batch), self._record)
            parts = zip(batch, rows.cpu().split([len(it.views) for it in batch]), strict=True)
            for place, (window, own) in enumerate(parts):
                records[place] = window.end, own[window.order].mean(0).numpy()
            yield records

    @torch.no_grad()
    def _encode(self, clips: Tensor) -> Tensor:
        with self._precision.autocast():
            return self._backbone(self._pipeline.normalize(clips).transpose(1, 2))[:, 0].float()
