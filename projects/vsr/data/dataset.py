"""From clips to samples: aligned random crops in training, whole clips in evaluation."""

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
from ..resize import DEGRADATIONS, REACH
from .frames import size_text
from .pairs import Clip, ClipPair

# A larger set has an evenly spread part checked at the start, and the rest when it is first read.
_MAX_CHECKED_AT_START = 300


class PairedClips(Dataset):
    """Samples hold `low` and `high`: uint8 RGB, T x 3 x H x W and T x 3 x 4H x 4W.

    A subclass says where its clips are, in `find_clips`.
    """

    #: Append each sample's reversal, and score only the middle frame, as for Vimeo-90K.
    mirrored = False

    def __init__(self, cfg: CfgNode, split: str) -> None:
        self.split = split
        self.training = split == "train"
        self.options = cfg.VSR.DATA
        self.augmentation = cfg.VSR.AUG
        self.crop_border = cfg.VSR.EVAL.CROP_BORDER
        self.allow_urls = cfg.DATA.ALLOW_URLS
        self.repeats = self.options.REPEATS if self.training else 1
        key = f"{split.upper()}_CLIPS"
        self.clips = _select(self.find_clips(cfg), self.options[key], f"VSR.DATA.{key}")
        if self.training and any(self.augmentation.SHAKES):
            self.clips = [clip._replace(low="") for clip in self.clips]
        self._pairs: dict[int, ClipPair] = {}
        for index in range(0, len(self), math.ceil(len(self) / _MAX_CHECKED_AT_START)):
            # The loader names and counts unreadable media when it gets there.
            with contextlib.suppress(DecodeError):
                self._pair(index)

    def find_clips(self, cfg: CfgNode) -> list[Clip]:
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
        low, high = self._random_piece(pair) if self.training else self._whole(pair)
        if not self.mirrored:
            return {"low": low, "high": high}
        if self.training:
            return {"low": _with_reversal(low), "high": _with_reversal(high)}
        middle = len(high) // 2
        # The outputs whose mean is scored: the middle frame comes by twice.
        scored = torch.tensor([middle, 2 * len(high) - 1 - middle])
        return {"low": _with_reversal(low), "high": high[middle, None], "scored": scored}

    def collate(self, samples: list[dict[str, Any]]) -> dict[str, Any]:
        if self.training:
            return super().collate(samples)
        # Whole clips differ in size and length, so an evaluation batch holds them as lists.
        clips = {key: [sample[key] for sample in samples] for key in ("low", "high")}
        rest = [{k: v for k, v in sample.items() if k not in clips} for sample in samples]
        return {**super().collate(rest), **clips}

    def _pair(self, index: int) -> ClipPair:
        if index not in self._pairs:
            pair = ClipPair(self.clips[index], self.options.CACHE, self.allow_urls)
            self._check_size(pair)
            self._pairs[index] = pair
        return self._pairs[index]

    def _check_size(self, pair: ClipPair) -> None:
        if self.training:
            least = SCALE * self.options.CROP_SIZE + 2 * max(self.augmentation.SHAKES)
            purpose = "to train on. Lower VSR.DATA.CROP_SIZE"
        else:
            least = SSIM_WINDOW + 2 * self.crop_border
            purpose = "to score. Lower VSR.EVAL.CROP_BORDER"
        if min(pair.size) < least:
            raise UserError(
                f"The clip {pair.name} is {size_text(pair.size)}, but needs {least} pixels each "
                f"way {purpose}, or leave the clip out."
            )

    def _degrade(self, high: Tensor) -> Tensor:
        return DEGRADATIONS[self.options.DEGRADATION](high)

    def _whole(self, pair: ClipPair) -> tuple[Tensor, Tensor]:
        indices = range(pair.length)[: self.options.MAX_EVAL_FRAMES or None]
        low, high = pair.low(indices), pair.high(indices)
        return torch.stack([self._degrade(frame) for frame in high]) if low is None else low, high

    def _random_piece(self, pair: ClipPair) -> tuple[Tensor, Tensor]:
        stride = random.choice(self.augmentation.STRIDES)
        indices = _random_run(pair.length, self.options.NUM_FRAMES, stride)
        low, high = pair.low(indices), pair.high(indices)
        if low is None:
            low, high = self._crop_and_degrade(high)
        else:
            side = self.options.CROP_SIZE
            top, left = (random.randint(0, length - side) for length in low.shape[-2:])
            low = _square(low, top, left, side)
            high = _square(high, SCALE * top, SCALE * left, SCALE * side)
        return _augment(low, high, self.augmentation.RECOLOR)

    def _crop_and_degrade(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Crop at any full-size pixel, and degrade only what the crop can see."""
        side, shake = SCALE * self.options.CROP_SIZE, random.choice(self.augmentation.SHAKES)
        top, left = (random.randint(shake, length - side - shake) for length in frames.shape[-2:])
        pieces = []
        for frame in frames:
            y, x = (start + random.randint(-shake, shake) - REACH for start in (top, left))
            pieces.append(_square(frame, y, x, side + 2 * REACH))
        wide = torch.stack(pieces)
        margin = REACH // SCALE
        low = _square(self._degrade(wide), margin, margin, side // SCALE)
        return low, _square(wide, REACH, REACH, side)


def _select(clips: list[Clip], patterns: Sequence[Any], key: str) -> list[Clip]:
    def matches(name: str, pattern: Any) -> bool:
        # YAML reads the REDS clip 011 as the number 11.
        if isinstance(pattern, int):
            return name.isdecimal() and int(name) == pattern
        return name == str(pattern) or fnmatchcase(name, str(pattern))

    for pattern in patterns:
        if not any(matches(clip.name, pattern) for clip in clips):
            known = some_of(clip.name for clip in clips)
            raise UserError(f"{key}: no clip matches {pattern!r}. There are: {known}.")
    return [c for c in clips if not patterns or any(matches(c.name, p) for p in patterns)]


def _random_run(length: int, count: int, stride: int) -> list[int]:
    """Return `count` frames, `stride` apart. A clip too short for that plays back and forth."""
    start = random.randint(0, max(0, length - 1 - (count - 1) * abs(stride)))
    run = [start + number * abs(stride) for number in range(count)]
    period = max(1, 2 * length - 2)
    return [min(index % period, -index % period) for index in (run[::-1] if stride < 0 else run)]


def _square(frames: Tensor, top: int, left: int, side: int) -> Tensor:
    """Crop ... x H x W. Outside the frame, the picture is mirrored."""
    for dim, start in ((-2, top), (-1, left)):
        length = frames.shape[dim]
        if 0 <= start <= length - side:
            frames = frames.narrow(dim, start, side)
        else:
            folded = torch.arange(start, start + side) % (2 * length)
            frames = frames.index_select(dim, torch.minimum(folded, 2 * length - 1 - folded))
    return frames


def _augment(low: Tensor, high: Tensor, recolor: bool) -> tuple[Tensor, Tensor]:
    flips = [dim for dim in (-2, -1) if random.random() < 0.5]
    transpose = random.random() < 0.5
    channels, invert = random.sample(range(3), 3), random.random() < 0.5

    def change(frames: Tensor) -> Tensor:
        frames = frames.flip(flips).mT if transpose else frames.flip(flips)
        if recolor:
            frames = 255 - frames[:, channels] if invert else frames[:, channels]
        return frames.contiguous()

    return change(low), change(high)


def _with_reversal(frames: Tensor) -> Tensor:
    return torch.cat([frames, frames.flip(0)])
