"""Colour and blur augmentation of a whole batch on its device. A clip's frames change alike.

The functions take clips of N x 3 x T x H x W from 0 to 1, and a tensor of N settings, one for each
clip.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


def grey(clips: Tensor) -> Tensor:
    """Return the clips' luma, N x 1 x T x H x W."""
    red, green, blue = clips.split(1, 1)
    return (0.299 * red).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def brightness(clips: Tensor, factors: Tensor) -> Tensor:
    return (clips * _per_clip(factors)).clamp_(0, 1)


def contrast(clips: Tensor, factors: Tensor) -> Tensor:
    """Scale the contrast about the whole clip's mean. Using each frame's mean would flicker."""
    mean = _per_clip(grey(clips).flatten(1).mean(1))
    return torch.lerp(mean, clips, _per_clip(factors)).clamp_(0, 1)


def saturation(clips: Tensor, factors: Tensor) -> Tensor:
    return torch.lerp(grey(clips), clips, _per_clip(factors)).clamp_(0, 1)


def hue(clips: Tensor, turns: Tensor) -> Tensor:
    """Rotate the HSV hue by `turns`, where 1 is a full turn."""
    red, green, blue = clips.split(1, 1)
    value = clips.amax(1, keepdim=True)
    chroma = value - clips.amin(1, keepdim=True)
    angle_if_not_red = torch.where(
        value == green, blue - red + 2 * chroma, red - green + 4 * chroma
    )
    angle = torch.where(value == red, green - blue, angle_if_not_red) / chroma.clamp_min(1e-12)
    # In sixths of a turn, red, green and blue lie at 0, 2 and 4. A channel is at its maximum
    # within 1 of its own angle, and falls to its minimum at a distance of 2.
    primaries = torch.arange(0, 6, 2, device=clips.device).view(3, 1, 1, 1)
    offsets = angle + (6 * _per_clip(turns) - primaries)
    distances = offsets.sub_((offsets / 6).round_(), alpha=6).abs_()
    return value - chroma * distances.sub_(1).clamp_(0, 1)


def blur(clips: Tensor, sigmas: Tensor, axis: int, taps: int = 0) -> Tensor:
    """Apply a Gaussian blur along one axis. The kernel is renormalised at the clip's borders.

    `taps` is the kernel's length, or 0 for no limit.
    """
    positions = torch.arange(clips.shape[axis], device=clips.device)
    distances = (positions[:, None] - positions).abs()
    logits = -0.5 * (distances / sigmas.clamp_min(1e-3)[:, None, None]).square()
    # The far tail would hold denormal numbers, which are slow.
    outside = (logits < -20) | (distances > (taps // 2 if taps else len(positions)))
    kernels = logits.masked_fill(outside, -torch.inf).softmax(1)
    lines = clips.movedim(axis, -1)
    return (lines.flatten(1, -2) @ kernels).view(lines.shape).movedim(-1, axis)


@dataclass(frozen=True)
class ColourAugmentation:
    """Colour jitter, greyscale and blur, each applied to a clip with a given probability.

    Random choices come from torch's global generators.
    """

    jitter_chance: float = 0.0
    #: How far the factors on brightness, contrast and saturation stray from 1, and the hue from 0.
    jitter: Sequence[float] = (0.0, 0.0, 0.0, 0.0)
    grey_chance: float = 0.0
    blur_chance: float = 0.0
    #: The range of the blur's standard deviation in time, in frames, and in space, in pixels.
    blur_frames: Sequence[float] = (0.0, 0.0)
    blur_pixels: Sequence[float] = (0.0, 0.0)
    #: The length of the blur's kernel, or 0 for no limit.
    blur_taps: int = 0

    def __call__(self, frames: Tensor) -> Tensor:
        """Take and return N x T x H x W x 3 from 0 to 255. The result may have a float dtype."""
        if not (self.jitter_chance or self.grey_chance or self.blur_chance):
            return frames
        clips = frames.movedim(-1, 1).contiguous() / 255
        # Each call draws one uniform number for each clip.
        draw = functools.partial(torch.rand, len(clips), device=clips.device)
        with torch.autocast(clips.device.type, enabled=False):
            if self.jitter_chance:
                clips = self._jitter(clips, draw)
            if self.grey_chance:
                clips = torch.where(_per_clip(draw() < self.grey_chance), grey(clips), clips)
            if self.blur_chance:
                clips = self._blur(clips, draw)
        return (255 * clips).movedim(1, -1)

    def _jitter(self, clips: Tensor, draw: Callable[[], Tensor]) -> Tensor:
        """Apply the four colour changes in a random order, which the whole batch shares."""
        changes = (brightness, contrast, saturation, hue)
        # Clips that are not chosen get an amount of 0, which avoids a sync with the device.
        is_chosen = draw() < self.jitter_chance
        for index in torch.randperm(len(changes)).tolist():
            change, high = changes[index], self.jitter[index]
            if high:
                low = -min(high, 1)
                amounts = is_chosen * (low + (high - low) * draw())
                clips = change(clips, amounts if change is hue else 1 + amounts)
        return clips

    def _blur(self, clips: Tensor, draw: Callable[[], Tensor]) -> Tensor:
        """Blur in time, and then in space. Clips that are not chosen get a sigma of 0."""
        is_chosen = draw() < self.blur_chance
        time_axes, space_axes = [2], [4, 3]
        for (low, high), axes in ((self.blur_frames, time_axes), (self.blur_pixels, space_axes)):
            sigmas = is_chosen * (low + (high - low) * draw())
            if high:
                for axis in axes:
                    clips = blur(clips, sigmas, axis, self.blur_taps)
        return clips


def _per_clip(values: Tensor) -> Tensor:
    """Reshape N values so that they broadcast over N x 3 x T x H x W."""
    return values.view(-1, 1, 1, 1, 1)
