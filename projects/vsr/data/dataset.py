"""The base data set: aligned random crops in training, and whole clips in evaluation."""

import contextlib
import math
import random
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import Tensor

from slowvid.config import CfgNode
from slowvid.datasets import Dataset, SampleKey
from slowvid.utils.errors import DecodeError, UserError, some_of

from ..metrics import SSIM_WINDOW
from ..modeling.model import SCALE
from ..resize import DEGRADATIONS, FILTER_REACH, mirror_indices
from .frames import size_text
from .pairs import ClipEntry, ClipPair

# At most this many clips, evenly spread, are checked at the start. The rest are checked when read.
_MAX_CHECKED_AT_START = 300


class PairedClips(Dataset):
    """Samples hold `low` and `high`: uint8 RGB, T x 3 x H x W and T x 3 x 4H x 4W.

    A subclass says where its clips are, in `find_clips`.
    """

    #: Append each sample's reversal, and score only the middle frame, as for Vimeo-90K.
    appends_reversed_frames = False

    def __init__(self, cfg: CfgNode, split: str) -> None:
        self.split = split
        self.training = split == "train"
        self.options = cfg.VSR.DATA
        self.augmentation = cfg.VSR.AUG
        self.crop_border = cfg.VSR.EVAL.CROP_BORDER
        self.allow_urls = cfg.DATA.ALLOW_URLS
        self.repeats = self.options.REPEATS if self.training else 1
        option = f"{split.upper()}_CLIPS"
        self.clips = _select_clips(self.find_clips(cfg), self.options[option], f"VSR.DATA.{option}")
        if self.training and any(self.augmentation.SHAKES):
            # Stored low-resolution frames cannot be shifted by a fraction of their pixels.
            self.clips = [clip._replace(low="") for clip in self.clips]
        self._pairs: dict[int, ClipPair] = {}
        for index in range(0, len(self), math.ceil(len(self) / _MAX_CHECKED_AT_START)):
            # The loader names and counts unreadable media when it gets there.
            with contextlib.suppress(DecodeError):
                self._pair(index)

    def find_clips(self, cfg: CfgNode) -> list[ClipEntry]:
        """Return the clips of `self.split`: at least one, in the same order on every machine."""
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self.clips)

    def name(self, index: int) -> str:
        return self.clips[index].name

    def media(self, index: int) -> Sequence[str]:
        return [self.clips[index].high]

    def __getitem__(self, key: SampleKey) -> dict[str, Any]:
        pair = self._pair(key.index)
        low, high = self._training_sample(pair) if self.training else self._evaluation_sample(pair)
        if not self.appends_reversed_frames:
            return {"low": low, "high": high}
        if self.training:
            return {"low": _with_reversal(low), "high": _with_reversal(high)}
        middle = len(high) // 2
        # The middle frame appears again among the reversed frames. Both outputs' mean is scored.
        scored = torch.tensor([middle, 2 * len(high) - 1 - middle])
        return {"low": _with_reversal(low), "high": high[middle, None], "scored": scored}

    def collate(self, samples: list[dict[str, Any]]) -> dict[str, Any]:
        if self.training:
            return super().collate(samples)
        # Whole clips differ in size and length, so an evaluation batch holds them as lists.
        clips = {key: [sample[key] for sample in samples] for key in ("low", "high")}
        stackable = [
            {key: value for key, value in sample.items() if key not in clips} for sample in samples
        ]
        return {**super().collate(stackable), **clips}

    def _pair(self, index: int) -> ClipPair:
        """Return a clip's reader, which is opened and checked on first use."""
        if index not in self._pairs:
            pair = ClipPair(self.clips[index], self.options.CACHE, self.allow_urls)
            self._check_size(pair)
            self._pairs[index] = pair
        return self._pairs[index]

    def _check_size(self, pair: ClipPair) -> None:
        if self.training:
            min_side = SCALE * self.options.CROP_SIZE + 2 * max(self.augmentation.SHAKES)
            purpose = "to train on. Lower VSR.DATA.CROP_SIZE"
        else:
            min_side = SSIM_WINDOW + 2 * self.crop_border
            purpose = "to score. Lower VSR.EVAL.CROP_BORDER"
        if min(pair.size) < min_side:
            raise UserError(
                f"The clip {pair.name} is {size_text(pair.size)}, but needs {min_side} pixels each "
                f"way {purpose}, or leave the clip out."
            )

    def _degrade(self, high: Tensor) -> Tensor:
        return DEGRADATIONS[self.options.DEGRADATION](high)

    def _evaluation_sample(self, pair: ClipPair) -> tuple[Tensor, Tensor]:
        """Return the whole clip, or its first `MAX_EVAL_FRAMES`, at low and high resolution."""
        num_frames = pair.length
        if self.options.MAX_EVAL_FRAMES:
            num_frames = min(num_frames, self.options.MAX_EVAL_FRAMES)
        indices = range(num_frames)
        low, high = pair.low(indices), pair.high(indices)
        if low is None:
            low = torch.stack([self._degrade(frame) for frame in high])
        return low, high

    def _training_sample(self, pair: ClipPair) -> tuple[Tensor, Tensor]:
        """Return a random, augmented crop in space and time, at low and high resolution."""
        stride = random.choice(self.augmentation.STRIDES)
        indices = _random_frame_indices(pair.length, self.options.NUM_FRAMES, stride)
        low, high = pair.low(indices), pair.high(indices)
        if low is None:
            low, high = self._crop_and_degrade(high)
        else:
            side = self.options.CROP_SIZE
            top, left = (random.randint(0, length - side) for length in low.shape[-2:])
            low = _crop_square(low, top, left, side)
            high = _crop_square(high, SCALE * top, SCALE * left, SCALE * side)
        return _augment(low, high, self.augmentation.RECOLOR)

    def _crop_and_degrade(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Crop high-resolution frames at any pixel, and make the low-resolution crop from them.

        Only the crop is degraded, with a margin that covers the reach of the filter.
        """
        side, shake = SCALE * self.options.CROP_SIZE, random.choice(self.augmentation.SHAKES)
        height, width = frames.shape[-2:]
        top = random.randint(shake, height - side - shake)
        left = random.randint(shake, width - side - shake)
        crops = []
        for frame in frames:
            frame_top = top + random.randint(-shake, shake) - FILTER_REACH
            frame_left = left + random.randint(-shake, shake) - FILTER_REACH
            crops.append(_crop_square(frame, frame_top, frame_left, side + 2 * FILTER_REACH))
        with_margin = torch.stack(crops)
        low_margin = FILTER_REACH // SCALE
        low = _crop_square(self._degrade(with_margin), low_margin, low_margin, side // SCALE)
        high = _crop_square(with_margin, FILTER_REACH, FILTER_REACH, side)
        return low, high


def _select_clips(clips: list[ClipEntry], patterns: Sequence[Any], option: str) -> list[ClipEntry]:
    """Keep the clips that match any of `patterns`, the value of `option`, or all if it is empty."""
    if not patterns:
        return list(clips)
    for pattern in patterns:
        if not any(_matches(clip.name, pattern) for clip in clips):
            known = some_of(clip.name for clip in clips)
            raise UserError(f"{option}: no clip matches {pattern!r}. There are: {known}.")
    return [clip for clip in clips if any(_matches(clip.name, pattern) for pattern in patterns)]


def _matches(name: str, pattern: Any) -> bool:
    # YAML reads the REDS clip 011 as the number 11.
    if isinstance(pattern, int):
        return name.isdecimal() and int(name) == pattern
    return name == str(pattern) or fnmatchcase(name, str(pattern))


def _random_frame_indices(length: int, count: int, stride: int) -> list[int]:
    """Return `count` indices, `stride` apart. A clip that is too short plays back and forth."""
    start = random.randint(0, max(0, length - 1 - (count - 1) * abs(stride)))
    indices = [start + number * abs(stride) for number in range(count)]
    if stride < 0:
        indices.reverse()
    period = max(1, 2 * length - 2)  # The frames of one pass forwards and one backwards.
    return [min(index % period, -index % period) for index in indices]


def _crop_square(frames: Tensor, top: int, left: int, side: int) -> Tensor:
    """Crop a square from ... x H x W. Beyond the frame's edges, the frame is mirrored."""
    for dim, start in ((-2, top), (-1, left)):
        length = frames.shape[dim]
        if 0 <= start <= length - side:
            frames = frames.narrow(dim, start, side)
        else:
            indices = mirror_indices(torch.arange(start, start + side), length)
            frames = frames.index_select(dim, indices)
    return frames


def _augment(low: Tensor, high: Tensor, recolor: bool) -> tuple[Tensor, Tensor]:
    """Apply the same random flips, transposition and recolouring to both resolutions."""
    flipped_dims = [dim for dim in (-2, -1) if random.random() < 0.5]
    transpose = random.random() < 0.5
    channel_order = random.sample(range(3), 3)
    invert = random.random() < 0.5

    def apply(frames: Tensor) -> Tensor:
        frames = frames.flip(flipped_dims)
        if transpose:
            frames = frames.mT
        if recolor:
            frames = frames[:, channel_order]
            if invert:
                frames = 255 - frames
        return frames.contiguous()

    return apply(low), apply(high)


def _with_reversal(frames: Tensor) -> Tensor:
    """Append the frames in reverse order, which doubles the clip's length."""
    return torch.cat([frames, frames.flip(0)])
