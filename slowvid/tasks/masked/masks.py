"""Drawing the random masks of masked pre-training."""

import math
from dataclasses import dataclass

import numpy as np

from slowvid.config import CfgNode
from slowvid.models.layers.positions import Grid
from slowvid.utils.errors import UserError

_MAX_FAILURES = 100
# A cube's aspect ratio lies between 0.3 and 1 / 0.3.
_LOG_ASPECT = math.log(0.3)


@dataclass(frozen=True)
class Masking:
    """A rule for drawing masks over a grid of time, height and width."""

    #: The shape of a mask. Each cell is a token, or a block of tokens.
    window: Grid
    #: The fraction that is hidden.
    ratio: float
    #: "cells", "tubes", "frames" or "cubes".
    kind: str

    @classmethod
    def from_config(cls, cfg: CfgNode, grid: Grid) -> "Masking":
        """Read the `AUG.MASK_*` options, for a model that predicts a `grid` of tokens."""
        aug = cfg.AUG
        window = tuple(aug.MASK_WINDOW_SIZE) if aug.GEN_MASK_LOADER else grid
        if any(tokens % cells for tokens, cells in zip(grid, window, strict=True)):
            raise UserError(
                f"AUG.MASK_WINDOW_SIZE is {list(window)}; it must divide the model's last grid of "
                f"tokens, {list(grid)}."
            )
        if aug.MASK_TUBE:
            kind = "tubes"
        elif aug.MASK_FRAMES:
            kind = "frames"
        else:
            kind = "cubes" if aug.GEN_MASK_LOADER else "cells"
        masking = cls(window, aug.MASK_RATIO, kind)
        total = math.prod(masking._units)
        if not 0 < masking.count < total:
            raise UserError(
                f"AUG.MASK_RATIO {aug.MASK_RATIO} would hide {masking.count} of the {total} "
                f"{'cells' if kind == 'cubes' else kind} in a grid of {list(window)}. Some must be "
                "hidden, and some visible."
            )
        return masking

    @property
    def count(self) -> int:
        """How many cells, tubes or frames are hidden. Each method rounds as its authors do."""
        exact = round(self.ratio * math.prod(self._units), 6)
        if self.kind == "cells":
            return math.ceil(exact)
        if self.kind == "tubes":
            return math.floor(exact)
        return round(exact)

    @property
    def _units(self) -> Grid:
        """The grid of the cells, tubes or frames that are each hidden as a whole."""
        frames, height, width = self.window
        if self.kind == "tubes":
            return 1, height, width
        if self.kind == "frames":
            return frames, 1, 1
        return self.window

    def __call__(self, rng: np.random.Generator) -> np.ndarray:
        """Return a boolean array of the shape `window`, which is true where a cell is hidden."""
        if self.kind == "cubes":
            return self._cubes(rng)
        chosen = rng.permutation(math.prod(self._units)) < self.count
        return np.broadcast_to(chosen.reshape(self._units), self.window)

    def _cubes(self, rng: np.random.Generator) -> np.ndarray:
        """Add boxes until `count` is reached, or none seems to fit any more."""
        frames, height, width = self.window
        mask = np.zeros(self.window, bool)
        remaining, failures = self.count, 0
        while remaining and failures < _MAX_FAILURES:
            area = rng.uniform(height * width // 5, height * width)
            aspect = math.exp(rng.uniform(_LOG_ASPECT, -_LOG_ASPECT))
            rows, columns = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
            failures += 1
            if rows < height and columns < width:
                sides = int(rng.integers(1, frames + 1)), rows, columns
                t, y, x = rng.integers(np.subtract(self.window, sides) + 1)
                box = mask[t : t + sides[0], y : y + rows, x : x + columns]
                newly_hidden = box.size - int(box.sum())
                if 0 < newly_hidden <= remaining:
                    box[:] = True
                    remaining -= newly_hidden
                    failures = 0
        return mask
