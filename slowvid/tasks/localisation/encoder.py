"""From a video's windows to one feature vector for each. Training and `predict` share this."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from slowvid.config import CfgNode
from slowvid.datasets import ClipPipeline, DecodeError
from slowvid.datasets.sampling.windows import WindowViews
from slowvid.models.pretrained.build import build_backbone
from slowvid.models.pretrained.reuse import FeatureReuse
from slowvid.runtime.runner import Item, Runner
from slowvid.runtime.still_windows import UnchangedWindows
from slowvid.tasks.feature_reuse import reuse_for_backbone

#: The "features" of W windows, float32 W x width, and the "end" of each window in seconds.
EncodedWindows = dict[str, np.ndarray]


class MotionEnergy(nn.Module):
    """The demo's backbone, which has no weights: how well frames match their shifted neighbours."""

    width = 32

    def forward(self, clips: Tensor) -> Tensor:
        """Turn N x T x 3 x H x W into N x 1 x `width`: 8 maps, each pooled to 2 x 2."""
        grey = clips.float().mean(2)
        current, previous = grey[:, 1:], grey[:, :-1]
        motion_maps = [
            (current * previous.roll(shift, axis) - previous * current.roll(shift, axis)).mean(1)
            for axis, shift in itertools.product((2, 3), (1, 2))
        ]
        change_map = (current - previous).abs().mean(1)
        colour_maps = clips.mean(1).unbind(1)
        maps = torch.stack([*motion_maps, change_map, *colour_maps], 1)
        return functional.adaptive_avg_pool2d(maps, 2).flatten(1)[:, None]


def frozen_backbone(cfg: CfgNode) -> Any:
    """Return `MODEL.BACKBONE` without its text encoder, or `MotionEnergy` if none is named."""
    if not cfg.MODEL.BACKBONE:
        return MotionEnergy()
    backbone = build_backbone(cfg)
    backbone.drop_text_encoder()
    return backbone


class WindowEncoder:
    """Runs the frozen backbone over windows, and averages the features of each window's views.

    Args:
        cfg: The config, which names the backbone.
        pipeline: The preprocessing of the test set.
        device: Where the backbone runs.
        dtype: As for `Runner`.
    """

    def __init__(
        self,
        cfg: CfgNode,
        pipeline: ClipPipeline,
        device: torch.device,
        dtype: torch.dtype | None = None,
    ) -> None:
        self._pipeline = pipeline
        self._backbone = frozen_backbone(cfg)
        self._runner = Runner(self._backbone, cfg, device, dtype, name="the backbone")
        self._reuse = reuse_for_backbone(cfg, self._backbone)
        self.windows_per_batch = self._runner.items_per_batch(pipeline.views.count)

    def encode(
        self, windows: Iterable[WindowViews | UnchangedWindows], source: str, use_disk: bool = True
    ) -> Iterator[EncodedWindows]:
        """Yield the features of the windows of the video `source`, a batch at a time.

        `use_disk` says whether the views are looked up in the disk cache, and added to it.
        """
        reuse = self._reuse if use_disk else self._reuse.in_memory_only()
        forward = functools.partial(self._pooled_features, reuse)
        windows = iter(windows)
        while batch := list(itertools.islice(windows, self.windows_per_batch)):
            changed = [window for window in batch if isinstance(window, WindowViews)]
            items = [Item(source, {"frames": torch.from_numpy(window.views)}) for window in changed]
            results = iter(self._runner.run_batch(forward, items) if items else [])
            features, ends = [], []
            for window in batch:
                if isinstance(window, WindowViews):
                    result = next(results)
                    if isinstance(result, DecodeError):
                        raise result
                    latest_features = result[window.order].mean(0).numpy()
                    new_ends = [window.end]
                else:
                    new_ends = [end for _, end in window.times]
                features += [latest_features] * len(new_ends)
                ends += new_ends
            yield {"features": np.stack(features), "end": np.array(ends, np.float64)}

    def _pooled_features(self, reuse: FeatureReuse, frames: Tensor) -> Tensor:
        """Turn uint8 N x T x H x W x 3 into N x width."""
        clips = self._pipeline.normalize(frames).transpose(1, 2)
        if isinstance(self._backbone, MotionEnergy):
            return self._backbone(clips)[:, 0]
        with reuse.active():
            return self._backbone.features_once(clips)[:, 0]


def join_windows(batches: Sequence[EncodedWindows]) -> EncodedWindows:
    """Concatenate the batches of one video."""
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
