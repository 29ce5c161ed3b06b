"""Which clips and crops of a video are evaluated. The test and `slowvid predict` share this."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from slowvid.datasets.decoder import Timing, Video
from slowvid.datasets.sampling.clips import ClipSampler
from slowvid.datasets.transforms.spatial import (
    Box,
    Resizing,
    crop,
    crop_of_resized,
    resize_array,
    spread_boxes,
    too_thin_to_enlarge,
)


@dataclass(frozen=True)
class ViewRule:
    """Cuts a video into views. A view is one square crop of one clip."""

    sampler: ClipSampler
    #: Frames are resized to this short side before they are cropped.
    short_side: int
    #: The side of a crop.
    size: int
    #: The number of clips, which are spread over the video. None takes the centre clip alone.
    clips: int | None = None
    #: The number of crops of each clip.
    crops: int = 1
    #: Take a single crop from the left or top, instead of the centre.
    first_crop: bool = False
    #: Whether the data set's frames are BGR instead of RGB.
    bgr: bool = False
    resizing: Resizing = field(default_factory=Resizing)

    @property
    def count(self) -> int:
        """The number of views, V."""
        return (self.clips or 1) * self.crops

    def __call__(self, video: Video) -> Tensor:
        """Return the views as uint8 V x T x H x W x 3, from one pass over the video."""
        indices = self.indices(video.timing())
        # Clips overlap, so each distinct frame is decoded and resized once.
        distinct, positions = np.unique(indices, return_inverse=True)
        scaled = self.scale(video.read(distinct).numpy())
        return torch.from_numpy(self.cut(scaled, positions.reshape(indices.shape)))

    def indices(self, timing: Timing) -> np.ndarray:
        """Return the frame indices of the clips, as clips x T."""
        if self.clips is None:
            return self.sampler.centre(timing)[None]
        return self.sampler.spread(timing, self.clips)

    def scale(self, frames: np.ndarray) -> np.ndarray:
        """Resize frames of T x H x W x 3 for `cut`.

        A very thin frame would become huge, so only its three crops are resized, side by side.
        """
        _, height, width, _ = frames.shape
        short_side = max(self.short_side, self.size)
        new_size = self.resizing.size(height, width, short_side)
        if not (self.resizing.keep_aspect and too_thin_to_enlarge(height, width, short_side)):
            return resize_array(frames, *new_size, self.resizing.interpolation)
        boxes = spread_boxes(*new_size, self.size, 3)
        return np.concatenate([crop_of_resized(frames, new_size, box) for box in boxes], axis=2)

    def cut(self, scaled: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Crop resized frames, and arrange them into views.

        Args:
            scaled: The distinct frames of all clips, from `scale`.
            places: Clips x T indices into `scaled`.

        Returns:
            uint8 V x T x H x W x 3: all crops of the first clip, then those of the next clip.
        """
        _, height, width, _ = scaled.shape
        num_clips, num_frames = places.shape
        views = np.empty((num_clips, self.crops, num_frames, self.size, self.size, 3), np.uint8)
        for crop_index, box in enumerate(self._boxes(height, width)):
            cropped = crop(scaled, box)
            for (clip_index, frame_index), place in np.ndenumerate(places):
                views[clip_index, crop_index, frame_index] = cropped[place]
        return views.reshape(-1, *views.shape[2:])

    def crop_boxes(self, height: int, width: int) -> tuple[list[Box], tuple[int, int]]:
        """Return the crops of a frame of this size, and the resized size in which they lie."""
        scaled_size = self.resizing.size(height, width, max(self.short_side, self.size))
        return self._boxes(*scaled_size), scaled_size

    def _boxes(self, height: int, width: int) -> list[Box]:
        num_boxes = 3 if self.first_crop else self.crops
        boxes = spread_boxes(height, width, self.size, num_boxes, self.resizing.rounding)
        return boxes[: self.crops]
