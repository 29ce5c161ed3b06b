"""Mixup (Zhang et al., 2018) and cutmix (Yun et al., 2019) of a batch of clips, on the device."""

import math
from dataclasses import dataclass

import numpy as np
from torch import Tensor


@dataclass(frozen=True)
class Mixing:
    """Mixes each clip with its opposite number in the batch: the first with the last, and so on."""

    #: Of the Beta distributions that shares are drawn from. 0 turns that kind off.
    mixup_alpha: float
    cutmix_alpha: float
    #: That a batch is mixed at all, and that it is then by cutmix, if both kinds are on.
    chance: float = 1.0
    cutmix_chance: float = 0.5

    def __call__(self, clips: Tensor) -> tuple[Tensor, float]:
        """Return the mixed N x T x H x W x 3, and the share of each that is its own clip's.

        That share is at least a half, so that metrics can go by a sample's own label. Choices come
        from NumPy's global generator, so nothing waits for the device.
        """
        if not (self.mixup_alpha or self.cutmix_alpha) or np.random.random() >= self.chance:
            return clips, 1.0
        cut = self.cutmix_alpha and (
            not self.mixup_alpha or np.random.random() < self.cutmix_chance
        )
        alpha = self.cutmix_alpha if cut else self.mixup_alpha
        mixed, share = (_cutmix if cut else _mixup)(clips, float(np.random.beta(alpha, alpha)))
        return (mixed, share) if share >= 0.5 else (mixed.flip(0), 1 - share)


def _mixup(clips: Tensor, share: float) -> tuple[Tensor, float]:
    clips = clips.float()
    return clips.flip(0).lerp_(clips, share), share


def _cutmix(clips: Tensor, share: float) -> tuple[Tensor, float]:
    """The box has a random centre, so the picture's edges may cut it short."""
    height, width = clips.shape[2:4]
    rows, columns = (_random_range(side, math.sqrt(1 - share)) for side in (height, width))
    mixed = clips.clone()
    mixed[:, :, rows, columns] = clips[:, :, rows, columns].flip(0)
    return mixed, 1 - (rows.stop - rows.start) * (columns.stop - columns.start) / (height * width)


def _random_range(side: int, fraction: float) -> slice:
    centre, reach = int(np.random.randint(side)), int(side * fraction) // 2
    return slice(max(centre - reach, 0), min(centre + reach, side))
