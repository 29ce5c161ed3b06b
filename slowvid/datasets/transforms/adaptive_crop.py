"""The training crop that depends on what a clip shows: its brightness, and where it moves."""

from dataclasses import dataclass

import torch
from torch import Tensor

from slowvid.datasets.sampling.clips import uniform
from slowvid.datasets.transforms.brightness import brightened
from slowvid.datasets.transforms.spatial import Box, RandomCrop, TrainingCrop, crop, random_area_box
from slowvid.datasets.transforms.whole_picture import is_elongated, motion_box


@dataclass(frozen=True)
class AdaptiveCrop(TrainingCrop):
    """A `TrainingCrop` that matches the views of `DATA.WHOLE_PICTURE` and `DATA.BRIGHTEN`."""

    #: In a wide or tall frame, take half of the crops from the square around the motion.
    follows_motion: bool = False
    #: Brighten a dark clip.
    brighten: bool = False

    @property
    def needs_whole_frames(self) -> bool:
        return True

    def box(self, height: int, width: int) -> Box:
        """Choose the random box. Its aspect ratio is measured in the squashed view."""
        if self.area and self.follows_motion:
            aspect = [ratio * width / height for ratio in self.aspect]
            return random_area_box(height, width, self.area, aspect)
        return super().box(height, width)

    def draw(self, clip: Tensor) -> RandomCrop:
        """Crop and flip a clip at random, and say how."""
        _, height, width, _ = clip.shape
        if self.brighten:
            clip = torch.from_numpy(brightened(clip.numpy()))
        region = Box(0, 0, height, width)
        if self.follows_motion and is_elongated(height, width) and uniform(0, 1) < 0.5:
            region = motion_box(clip.numpy())
        frames, box, flipped = super().draw(crop(clip, region))
        box = box._replace(top=region.top + box.top, left=region.left + box.left)
        return RandomCrop(frames, box, flipped)
