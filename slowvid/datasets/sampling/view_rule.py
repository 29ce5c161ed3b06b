"""Which clips and crops of a video are evaluated. The test and `slowvid predict` share this."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from slowvid.datasets.decoder import Timing, Video
from slowvid.datasets.sampling.clips import ClipSampler
from slowvid.datasets.transforms.brightness import brightened
from slowvid.datasets.transforms.spatial import (
    Box,
    Resizing,
    crop,
    crop_of_resized,
    resize_array,
    short_side_size,
    spread_boxes,
    too_thin_to_enlarge,
)
from slowvid.datasets.transforms.whole_picture import MAX_ZOOM, is_elongated, motion_box


class ViewBoxes(NamedTuple):
    """Where in the picture some views lie."""

    #: A box for each view.
    boxes: list[Box]
    #: The height and width of the resized frame in which the boxes are measured.
    scaled_size: tuple[int, int]


@dataclass(frozen=True)
class ViewRule:
    """Cuts a video into views. A view is one crop of one clip, resized to a square."""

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
    #: The first crop is the whole frame. A second crop, if there are two, is the square around the
    #: clip's motion. It repeats the first if the frame is nearly square or nothing moves, so that
    #: all videos have the same number of views.
    whole_picture: bool = False
    #: Brighten each dark clip.
    brighten: bool = False
    #: `DATA.PAD_LAST_WINDOW`.
    pads_last_window: bool = False

    @property
    def count(self) -> int:
        """The number of views, V."""
        return (self.clips or 1) * self.crops

    def __call__(self, video: Video) -> Tensor:
        """Return the views as uint8 V x T x H x W x 3, from one pass over the video."""
        return torch.from_numpy(self.cut(*self._read_scaled(video)))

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
        new_size = self._scaled_size(height, width)
        is_enlarged_whole = self.resizing.keep_aspect and not self.whole_picture
        short_side = max(self.short_side, self.size)
        if not (is_enlarged_whole and too_thin_to_enlarge(height, width, short_side)):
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
        return self.cut_with_boxes(scaled, places)[0]

    def cut_with_boxes(
        self, scaled: np.ndarray, places: np.ndarray
    ) -> tuple[np.ndarray, ViewBoxes]:
        """Return the views of `cut`, and where in the `scaled` frames each was taken."""
        _, height, width, _ = scaled.shape
        num_clips, num_frames = places.shape
        views = np.empty((num_clips, self.crops, num_frames, self.size, self.size, 3), np.uint8)
        all_boxes = []
        for clip_views, clip_places in zip(views, places, strict=True):
            is_in_order = np.array_equal(clip_places, np.arange(len(scaled)))
            clip = scaled if is_in_order else scaled[clip_places]
            if self.brighten:
                clip = brightened(clip)
            boxes = self._fixed_boxes(height, width)
            if self.whole_picture and height != width:
                boxes[1] = motion_box(clip)
            for view, box in zip(clip_views, boxes, strict=True):
                view[:] = resize_array(
                    crop(clip, box), self.size, self.size, self.resizing.interpolation
                )
            all_boxes += boxes
        return views.reshape(-1, *views.shape[2:]), ViewBoxes(all_boxes, (height, width))

    def follows_motion(self, height: int, width: int) -> bool:
        """Tell whether the crops of a frame of this size depend on what the clip shows."""
        return self.whole_picture and self.crops == 2 and is_elongated(height, width)

    def boxes_in(self, video: Video) -> ViewBoxes:
        """Return where a video's views lie. For a crop that follows motion, this decodes clips."""
        if self.follows_motion(*video.frame_size):
            return self.cut_with_boxes(*self._read_scaled(video))[1]
        boxes, scaled_size = self.crop_boxes(*video.frame_size)
        return ViewBoxes(boxes * (self.clips or 1), scaled_size)

    def crop_boxes(self, height: int, width: int) -> tuple[list[Box], tuple[int, int]]:
        """Return the crops of a still frame of this size, and the resized size that holds them."""
        scaled_size = self._scaled_size(height, width)
        return self._fixed_boxes(*scaled_size), scaled_size

    def _read_scaled(self, video: Video) -> tuple[np.ndarray, np.ndarray]:
        """Return the two arguments of `cut`."""
        indices = self.indices(video.timing())
        # Clips overlap, so each distinct frame is decoded and resized once.
        distinct, places = np.unique(indices, return_inverse=True)
        return self.scale(video.read(distinct).numpy()), places.reshape(indices.shape)

    def _scaled_size(self, height: int, width: int) -> tuple[int, int]:
        """Return the height and width to which `scale` resizes a frame."""
        if not self.whole_picture:
            return self.resizing.size(height, width, max(self.short_side, self.size))
        if not self.follows_motion(height, width):
            return self.size, self.size
        # The smallest square must keep its detail. Shrinking a frame only a little saves nothing.
        if min(height, width) > (MAX_ZOOM + 1) * self.size:
            return short_side_size(height, width, MAX_ZOOM * self.size)
        return height, width

    def _fixed_boxes(self, height: int, width: int) -> list[Box]:
        """Return the crops of a resized frame in which nothing moves."""
        if self.whole_picture:
            return [Box(0, 0, height, width)] * self.crops
        num_boxes = 3 if self.first_crop else self.crops
        boxes = spread_boxes(height, width, self.size, num_boxes, self.resizing.rounding)
        return boxes[: self.crops]
