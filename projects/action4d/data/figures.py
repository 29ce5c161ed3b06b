"""Stick figures who act among clutter, as occupancy volumes.

Lengths are in sixteenths of each side of the grid, from the middle of the floor. A figure faces +x
until it is turned.
"""

import math
from collections.abc import Sequence

import numpy as np

ACTIONS = ("none", "wave", "bend", "kick", "lift", "lower")

# The height of a box over a cycle of ten frames, which ends with two at the waist. Any window of
# ten has the same frames in both actions, and only their order tells them apart.
_RISING = np.linspace(3, 13, 8).tolist()
_BOX_HEIGHTS = {"lift": [*_RISING, 8, 8], "lower": [*_RISING[::-1], 8, 8]}
_FRAMES_IN_A_SWING = 5
_SIDE = 16
_SPECKLE = 0.002
_LIMB = 0.75

Point = Sequence[float] | np.ndarray
#: Two ends and a radius.
Capsule = tuple[Point, Point, float]


class Scene:
    """One figure, with a size and a heading, and the things that stand around it."""

    def __init__(self, grid: Sequence[int], rng: np.random.Generator) -> None:
        self.grid, self.rng = tuple(grid), rng
        x, y, z = ((np.arange(side) + 0.5) * _SIDE / side for side in grid)
        axes = np.meshgrid(x - _SIDE / 2, y - _SIDE / 2, z, indexing="ij")
        self._cells = np.stack(axes, -1).reshape(-1, 3)
        self._thinnest = 0.6 * _SIDE / min(grid)
        heading, size = rng.uniform(0, 2 * math.pi), rng.uniform(0.92, 1.05)
        cos, sin = math.cos(heading), math.sin(heading)
        self._to_world = size * np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
        self._clutter = self._fill([self._bystander() for _ in range(rng.integers(2, 5))])

    def perform(self, action: str, steps: range) -> np.ndarray:
        """Return bool T x X x Y x Z. A box starts its cycle at step 0."""
        rng, frames = self.rng, []
        phase, hand = rng.uniform(), rng.choice([-1, 1])
        heights = _BOX_HEIGHTS.get(action, [0])
        for step in steps:
            swing = math.sin(2 * math.pi * (phase + step / _FRAMES_IN_A_SWING))
            place = np.append(rng.uniform(-0.5, 0.5, 2), 0)
            body = [
                (place + a @ self._to_world, place + b @ self._to_world, radius)
                for a, b, radius in _pose(action, swing, hand, heights[step % len(heights)])
            ]
            frames.append(self._fill(body) | self._clutter | (rng.random(self.grid) < _SPECKLE))
        return np.stack(frames)

    def _bystander(self) -> Capsule:
        """A pole, a piece of furniture or another person."""
        rng = self.rng
        angle, distance = rng.uniform(0, 2 * math.pi), rng.uniform(7, 8.5)
        x, y = distance * math.cos(angle), distance * math.sin(angle)
        return (x, y, 0), (x, y, rng.uniform(2, 13)), rng.uniform(_LIMB, 1.6)

    def _fill(self, capsules: Sequence[Capsule]) -> np.ndarray:
        starts, ends, radii = (np.array(column) for column in zip(*capsules, strict=True))
        axes, cells = ends - starts, self._cells
        lengths = np.maximum((axes**2).sum(1), 1e-6)
        along = cells @ axes.T - (starts * axes).sum(1)
        nearest = (along / lengths).clip(0, 1)
        from_start = (cells**2).sum(1, keepdims=True) - 2 * cells @ starts.T + (starts**2).sum(1)
        squared_distance = from_start - nearest * (2 * along - nearest * lengths)
        return (squared_distance <= radii.clip(self._thinnest) ** 2).any(1).reshape(self.grid)


def _pose(action: str, swing: float, hand: int, box_height: float) -> list[Capsule]:
    """`swing` runs from -1 to 1. `hand` is the side that acts: -1 or 1."""

    def pointing(angle: float, length: float) -> np.ndarray:
        """Forward from straight up."""
        return length * np.array([math.sin(angle), 0, math.cos(angle)])

    across = np.array([0, 1.0, 0])
    pitch = 1.2 + 0.3 * swing if action == "bend" else 0
    hip = np.array([0, 0, 6.5])
    neck, head = hip + pointing(pitch, 3.8), hip + pointing(pitch, 6)
    capsules: list[Capsule] = [(hip, neck, 1.3), (head, head, 1.2)]
    box = np.array([3.8, 0, box_height])
    if box_height:
        capsules.append((box - 0.7 * across, box + 0.7 * across, 1.9))
    for side in (-1, 1):
        shoulder, thigh = neck + 1.7 * side * across, hip + side * across
        wrist = shoulder + 0.5 * side * across + pointing(math.pi + 0.2 * side * swing, 4)
        foot = thigh + pointing(math.pi, 6)
        if box_height:
            wrist = box + 1.5 * side * across
        elif action == "wave" and side == hand:
            wrist = shoulder + (2.5 + 1.5 * swing) * side * across + pointing(0, 4.5)
        elif action == "kick" and side == hand:
            foot = thigh + pointing(1.75 + 0.3 * swing, 6)
        capsules += [(shoulder, wrist, _LIMB), (thigh, foot, _LIMB)]
    return capsules
