"""Which clips and crops of a video are evaluated. The test and `slowvid predict` share this."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from slowvid.datasets.decoder import Timing, Video
from slowvid.datasets.sampling.clips import ClipSampler
from slowvid.datasets.transforms.spatial import (
    Resizing,
    crop,
    crop_of_resized,
    resize,
    spread_boxes,
    too_thin_to_enlarge,
)


@dataclass(frozen=True)
class ViewRule:
    sampler: ClipSampler
    #: Frames are scaled to this before the squares of `size` are cut.
    short_side: int
    size: int
    #: Spread over the video. None is the centre clip alone.
    clips: int | None = None
    crops: int = 1
    #: A lone crop is the left or top one, not the centre one.
    first_crop: bool = False
    #: The data set's frames have blue first.
    bgr: bool = False
    resizing: Resizing = field(default_factory=Resizing)

    @property
    def count(self) -> int:
        return (self.clips or 1) * self.crops

    def __call__(self, video: Video) -> Tensor:
        """Return V x T x H x W x 3, from one pass over the video."""
        indices = self.indices(video.timing())
        # Clips overlap, so each distinct frame is decoded and resized once.
        distinct, places = np.unique(indices, return_inverse=True)
        return self.cut(self.scale(video.read(distinct)), places.reshape(indices.shape))

    def indices(self, timing: Timing) -> np.ndarray:
        """Return clips x T frame numbers."""
        if self.clips is None:
            return self.sampler.centre(timing)[None]
        return self.sampler.spread(timing, self.clips)

    def scale(self, frames: Tensor) -> Tensor:
        """Return what `cut` takes. Of a thin picture, that is its three squares in a row."""
        _, height, width, _ = frames.shape
        short_side = max(self.short_side, self.size)
        scaled = self.resizing.size(height, width, short_side)
        if not (self.resizing.keep_aspect and too_thin_to_enlarge(height, width, short_side)):
            return resize(frames, *scaled, self.resizing.interpolation)
        boxes = spread_boxes(*scaled, self.size, 3)
        return torch.cat([crop_of_resized(frames, scaled, box) for box in boxes], dim=2)

    def cut(self, scaled: Tensor, places: np.ndarray) -> Tensor:
        """Return each crop of the first clip, then of the next. `places` index `scaled`."""
        _, height, width, _ = scaled.shape
        count = 3 if self.first_crop else self.crops
        boxes = spread_boxes(height, width, self.size, count, self.resizing.rounding)
        shape = len(places), self.crops, places.shape[1], self.size, self.size, 3
        views = np.empty(shape, np.uint8)
        for number, box in enumerate(boxes[: self.crops]):
            squares = crop(scaled, box).numpy()
            for (clip, time), place in np.ndenumerate(places):
                views[clip, number, time] = squares[place]
        return torch.from_numpy(views).flatten(0, 1)
