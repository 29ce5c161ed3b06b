"""Which tokens are hidden."""

import math
from dataclasses import dataclass

import numpy as np

from slowvid.config import CfgNode
from slowvid.models.layers.positions import Grid
from slowvid.utils.errors import UserError

_MOST_FAILURES = 100
_LOG_ASPECT = math.log(0.3)


@dataclass(frozen=True)
class Masking:
    #: Its cells are tokens, or equal blocks of them.
    window: Grid
    ratio: float
    #: "cells", "tubes", "frames" or "cubes".
    kind: str

    @classmethod
    def from_config(cls, cfg: CfgNode, grid: Grid) -> "Masking":
        """`grid` is that of the predicted tokens."""
        keys = cfg.AUG
        window = tuple(keys.MASK_WINDOW_SIZE) if keys.GEN_MASK_LOADER else grid
        if any(tokens % cells for tokens, cells in zip(grid, window, strict=True)):
            raise UserError(
                f"AUG.MASK_WINDOW_SIZE is {list(window)}; it must divide the model's last grid of "
                f"tokens, {list(grid)}."
            )
        kind = "cubes" if keys.GEN_MASK_LOADER else "cells"
        kind = "tubes" if keys.MASK_TUBE else "frames" if keys.MASK_FRAMES else kind
        masking = cls(window, keys.MASK_RATIO, kind)
        total = math.prod(masking._units)
        if not 0 < masking.count < total:
            raise UserError(
                f"AUG.MASK_RATIO {keys.MASK_RATIO} would hide {masking.count} of the {total} "
                f"{'cells' if kind == 'cubes' else kind} in a grid of {list(window)}. Some must be "
                "hidden, and some visible."
            )
        return masking

    @property
    def count(self) -> int:
        """How many cells, tubes or frames are hidden. Each method rounds as its authors do."""
        share = round(self.ratio * math.prod(self._units), 6)
        return {"cells": math.ceil, "tubes": math.floor}.get(self.kind, round)(share)

    @property
    def _units(self) -> Grid:
        t, h, w = self.window
        return {"tubes": (1, h, w), "frames": (t, 1, 1)}.get(self.kind, self.window)

    def __call__(self, rng: np.random.Generator) -> np.ndarray:
        """Return a boolean `window`, true where it is hidden."""
        if self.kind == "cubes":
            return self._cubes(rng)
        chosen = rng.permutation(math.prod(self._units)) < self.count
        return np.broadcast_to(chosen.reshape(self._units), self.window)

    def _cubes(self, rng: np.random.Generator) -> np.ndarray:
        """Add boxes until `count` is reached, or none seems to fit any more."""
        mask, (frames, height, width) = np.zeros(self.window, bool), self.window
        left, failures = self.count, 0
        while left and failures < _MOST_FAILURES:
            area = rng.uniform(height * width // 5, height * width)
            aspect = math.exp(rng.uniform(_LOG_ASPECT, -_LOG_ASPECT))
            rows, columns = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
            failures += 1
            if rows < height and columns < width:
                sides = int(rng.integers(1, frames + 1)), rows, columns
                t, y, x = rng.integers(np.subtract(self.window, sides) + 1)
                box = mask[t : t + sides[0], y : y + rows, x : x + columns]
                if 0 < (new := box.size - int(box.sum())) <= left:
                    box[:], left, failures = True, left - new, 0
        return mask
