"""Synthetic data for the demo: stick figures who act among clutter, drawn as occupancy volumes.

Lengths are in sixteenths of the grid's side, measured from the middle of the floor. A figure
faces +x before it is rotated. Every body part and object is a capsule: a line with a radius.
"""

import math
from collections.abc import Sequence

import numpy as np

ACTIONS = ("none", "wave", "bend", "kick", "lift", "lower")

# The height of the box over a cycle of ten frames, of which the last two are at the waist. A window
# of ten frames holds the same heights in "lift" and "lower", so only their order tells them apart.
_RISING = np.linspace(3, 13, 8).tolist()
_BOX_HEIGHTS = {"lift": [*_RISING, 8, 8], "lower": [*_RISING[::-1], 8, 8]}
_FRAMES_IN_A_SWING = 5
_SIDE = 16
_NOISE_PROBABILITY = 0.002
_LIMB_RADIUS = 0.75

Point = Sequence[float] | np.ndarray
#: The two end points of a line, and the radius around the line.
Capsule = tuple[Point, Point, float]


class FigureScene:
    """One stick figure, with a random size and heading, and the clutter that stands around it."""

    def __init__(self, grid: Sequence[int], rng: np.random.Generator) -> None:
        self.grid, self.rng = tuple(grid), rng
        x, y, z = ((np.arange(side) + 0.5) * _SIDE / side for side in grid)
        axes = np.meshgrid(x - _SIDE / 2, y - _SIDE / 2, z, indexing="ij")
        self._cell_centres = np.stack(axes, -1).reshape(-1, 3)
        self._min_radius = 0.6 * _SIDE / min(grid)
        heading, size = rng.uniform(0, 2 * math.pi), rng.uniform(0.92, 1.05)
        cos, sin = math.cos(heading), math.sin(heading)
        self._to_world = size * np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
        self._clutter = self._voxelize([self._random_clutter() for _ in range(rng.integers(2, 5))])

    def perform(self, action: str, steps: range) -> np.ndarray:
        """Draw the figure doing `action` at the time `steps`, as a bool array, T x X x Y x Z.

        In "lift" and "lower", the box starts its cycle at step 0.
        """
        rng = self.rng
        phase, acting_side = rng.uniform(), rng.choice([-1, 1])
        box_heights = _BOX_HEIGHTS.get(action, [0])
        frames = []
        for step in steps:
            swing = math.sin(2 * math.pi * (phase + step / _FRAMES_IN_A_SWING))
            offset = np.append(rng.uniform(-0.5, 0.5, 2), 0)
            pose = _pose(action, swing, acting_side, box_heights[step % len(box_heights)])
            body = [
                (offset + start @ self._to_world, offset + end @ self._to_world, radius)
                for start, end, radius in pose
            ]
            noise = rng.random(self.grid) < _NOISE_PROBABILITY
            frames.append(self._voxelize(body) | self._clutter | noise)
        return np.stack(frames)

    def _random_clutter(self) -> Capsule:
        """Return an upright capsule, which stands for a pole, furniture or another person."""
        rng = self.rng
        angle, distance = rng.uniform(0, 2 * math.pi), rng.uniform(7, 8.5)
        x, y = distance * math.cos(angle), distance * math.sin(angle)
        return (x, y, 0), (x, y, rng.uniform(2, 13)), rng.uniform(_LIMB_RADIUS, 1.6)

    def _voxelize(self, capsules: Sequence[Capsule]) -> np.ndarray:
        """Return a bool grid, X x Y x Z, of the cells whose centres lie inside any capsule."""
        starts, ends, radii = (np.array(column) for column in zip(*capsules, strict=True))
        axes, cells = ends - starts, self._cell_centres
        squared_lengths = np.maximum((axes**2).sum(1), 1e-6)
        # The arrays below are cells x capsules. `nearest` is where on a capsule's line the point
        # nearest to the cell lies: 0 at its start, and 1 at its end.
        along = cells @ axes.T - (starts * axes).sum(1)
        nearest = (along / squared_lengths).clip(0, 1)
        from_start = (cells**2).sum(1, keepdims=True) - 2 * cells @ starts.T + (starts**2).sum(1)
        squared_distance = from_start - nearest * (2 * along - nearest * squared_lengths)
        is_inside = squared_distance <= radii.clip(min=self._min_radius) ** 2
        return is_inside.any(1).reshape(self.grid)


def _pose(action: str, swing: float, acting_side: int, box_height: float) -> list[Capsule]:
    """Return the capsules of a figure at one moment of an action.

    Args:
        action: One of `ACTIONS`.
        swing: The phase of the limbs' periodic motion, from -1 to 1.
        acting_side: Which arm waves or which leg kicks: -1 or 1.
        box_height: The height of the carried box, or 0 for no box.
    """

    def pointing(angle: float, length: float) -> np.ndarray:
        """Return a vector that is tilted forward from straight up by `angle`, in radians."""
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
        elif action == "wave" and side == acting_side:
            wrist = shoulder + (2.5 + 1.5 * swing) * side * across + pointing(0, 4.5)
        elif action == "kick" and side == acting_side:
            foot = thigh + pointing(1.75 + 0.3 * swing, 6)
        capsules += [(shoulder, wrist, _LIMB_RADIUS), (thigh, foot, _LIMB_RADIUS)]
    return capsules
