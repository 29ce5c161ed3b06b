"""Mixup (Zhang et al., 2018) and cutmix (Yun et al., 2019) of a batch of clips, on the device."""

import math
from dataclasses import dataclass

import numpy as np
from torch import Tensor


@dataclass(frozen=True)
class Mixing:
    """Mixes a batch with its reverse: the first clip with the last, and so on."""

    #: The parameters of the Beta distributions that lambda is drawn from. 0 turns a method off.
    mixup_alpha: float
    cutmix_alpha: float
    #: The probability that a batch is mixed.
    chance: float = 1.0
    #: The probability of cutmix rather than mixup, if both are on.
    cutmix_chance: float = 0.5

    def __call__(self, clips: Tensor) -> tuple[Tensor, float]:
        """Return the mixed clips, N x T x H x W x 3, and lambda: the weight of each original clip.

        Lambda is at least a half, so that metrics can use each sample's original label. Random
        choices come from NumPy's global generator, so nothing waits for the device.
        """
        if not (self.mixup_alpha or self.cutmix_alpha) or np.random.random() >= self.chance:
            return clips, 1.0
        if self.mixup_alpha and self.cutmix_alpha:
            use_cutmix = np.random.random() < self.cutmix_chance
        else:
            use_cutmix = bool(self.cutmix_alpha)
        alpha = self.cutmix_alpha if use_cutmix else self.mixup_alpha
        lam = float(np.random.beta(alpha, alpha))
        mixed, lam = _cutmix(clips, lam) if use_cutmix else _mixup(clips, lam)
        if lam < 0.5:
            return mixed.flip(0), 1 - lam
        return mixed, lam


def _mixup(clips: Tensor, lam: float) -> tuple[Tensor, float]:
    clips = clips.float()
    return clips.flip(0).lerp_(clips, lam), lam


def _cutmix(clips: Tensor, lam: float) -> tuple[Tensor, float]:
    """Swap a box between clips. The frame's edges may cut the box, so lambda is recomputed."""
    height, width = clips.shape[2:4]
    rows, columns = (_random_range(side, math.sqrt(1 - lam)) for side in (height, width))
    mixed = clips.clone()
    mixed[:, :, rows, columns] = clips[:, :, rows, columns].flip(0)
    return mixed, 1 - (rows.stop - rows.start) * (columns.stop - columns.start) / (height * width)


def _random_range(side: int, fraction: float) -> slice:
    centre, reach = int(np.random.randint(side)), int(side * fraction) // 2
    return slice(max(centre - reach, 0), min(centre + reach, side))
