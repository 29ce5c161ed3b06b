"""Generated scenes: three shapes, two of which look alike and differ only in where they go."""

import functools
import os
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torchvision.utils import flow_to_image

from slowvid.config import CfgNode
from slowvid.datasets import DATASET_REGISTRY
from slowvid.utils.files import build_once

from .clips import Clip, write_picture
from .dataset import Referral, ReferringDataset
from .masks import Masks

COLORS = {
    "red": (215, 50, 40),
    "green": (50, 190, 60),
    "blue": (50, 80, 215),
    "yellow": (215, 205, 50),
}
SHAPES = ("square", "disc", "diamond")
#: Pixels a frame, to the right and downwards. The empty direction stands still.
DIRECTIONS = {"left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1), "": (0, 0)}
_TEXTURE_SIDE = 256


class Thing(NamedTuple):
    color: str
    shape: str
    direction: str
    radius: int
    x: int  # In the middle frame.
    y: int
    sentence: str
    needs_motion: bool


class Scene(Clip):
    """It is drawn on demand, and its flow is exact. Nothing overlaps in the middle frame."""

    def __init__(self, name: str, side: int, frame_names: Sequence[str]) -> None:
        self.name, self.side, self.frame_names = name, side, frame_names
        rng = random.Random(name)
        self.things = _place_things(rng, side)
        self._texture_shift = rng.randrange(_TEXTURE_SIDE), rng.randrange(_TEXTURE_SIDE)

    def frames(self, positions: Sequence[int]) -> list[np.ndarray]:
        colors = np.array([(110, 110, 110), *(COLORS[it.color] for it in self.things)], np.uint8)
        pictures = []
        for position in positions:
            owners = self.owners(position)
            # Each thing carries its grain along, so that flow can also be estimated.
            grain = self._grain(0, 0)
            for number, thing in enumerate(self.things, start=1):
                grain = np.where(owners == number, self._grain(*self._at(thing, position)), grain)
            pictures.append(colors.take(owners, axis=0) + grain[..., None])
        return pictures

    def flows(self, positions: Sequence[int]) -> list[np.ndarray]:
        colors = _flow_colors(tuple(thing.direction for thing in self.things))
        return [colors.take(self.owners(position), axis=0) for position in positions]

    def owners(self, position: int) -> np.ndarray:
        """Return S x S: 0 for the background, or else a thing's number from 1."""
        owners, line = np.zeros((self.side, self.side), np.uint8), np.arange(self.side)
        for number, thing in enumerate(self.things, start=1):
            x, y = self._at(thing, position)
            across, down = abs(line - x), abs(line - y)[:, None]
            match thing.shape:
                case "square":
                    owners[(across < thing.radius) & (down < thing.radius)] = number
                case "disc":
                    owners[across**2 + down**2 <= thing.radius * (thing.radius + 1)] = number
                case "diamond":
                    owners[across + down <= thing.radius + 1] = number
        return owners

    def _at(self, thing: Thing, position: int) -> tuple[int, int]:
        time, (dx, dy) = position - len(self.frame_names) // 2, DIRECTIONS[thing.direction]
        return thing.x + time * dx, thing.y + time * dy

    def _grain(self, x: int, y: int) -> np.ndarray:
        line, (left, top) = np.arange(self.side), self._texture_shift
        rows = _texture().take(line + top - y, axis=0, mode="wrap")
        return rows.take(line + left - x, axis=1, mode="wrap")


@dataclass
class SceneMasks(Masks):
    scene: Scene
    instance: int

    def read(self, frame: str) -> np.ndarray:
        return self.scene.owners(self.scene.frame_names.index(frame)) == self.instance


@DATASET_REGISTRY.register()
class RefvosScenes(ReferringDataset):
    """No two splits share a scene. One test scene is saved under `OUTPUT_DIR`, to try commands."""

    def find_referrals(self, cfg: CfgNode) -> list[Referral]:
        options, referrals = cfg.REFVOS.SCENES, []
        names = [f"{number:05}" for number in range(1, options.NUM_FRAMES + 1)]
        for index in range(options.TRAIN_SCENES if self.training else options.EVAL_SCENES):
            scene = Scene(f"{self.split}_{index:04}", self.side, names)
            for number, thing in enumerate(scene.things, start=1):
                if options.SENTENCES == "swapped":
                    thing = scene.things[number % len(scene.things)]
                if ("appearance" if thing.needs_motion else "motion") != options.SENTENCES:
                    masks = SceneMasks(scene, number)
                    referrals.append(
                        Referral(scene, thing.sentence, masks, [names[len(names) // 2]])
                    )
            if self.split == "test" and index == 0:
                build_once(os.path.join(cfg.OUTPUT_DIR, "example"), functools.partial(save, scene))
        return referrals


def save(scene: Scene, folder: str) -> None:
    positions = range(len(scene.frame_names))
    for kind, pictures in (("frames", scene.frames(positions)), ("flow", scene.flows(positions))):
        for name, picture in zip(scene.frame_names, pictures, strict=True):
            write_picture(os.path.join(folder, kind, f"{name}.png"), picture)
    with open(os.path.join(folder, "sentences.txt"), "w") as file:
        file.writelines(f"{thing.sentence}\n" for thing in scene.things)


def _place_things(rng: random.Random, side: int) -> list[Thing]:
    """Each thing gets a quarter of the picture, at random: its place says nothing about it."""
    colors, half = rng.sample(list(COLORS), 2), side // 2
    looks = [(color, rng.choice(SHAPES), round(side * rng.uniform(0.13, 0.18))) for color in colors]
    moving = list(filter(None, DIRECTIONS))
    # If everything moved, the flow alone would show every outline.
    directions = [*rng.sample(moving, 2), rng.choice(moving) if rng.random() < 0.25 else ""]
    things = []
    for number, quarter in enumerate(rng.sample(range(4), 3)):
        is_twin, direction = number < 2, directions[number]
        color, shape, radius = looks[0 if is_twin else 1]
        margin = min(radius + 1, half // 2)
        x, y = (
            half * n + rng.randint(margin, max(half - 1 - margin, margin))
            for n in divmod(quarter, 2)
        )
        sentence = f"the {color} {shape}"
        if is_twin:
            sentence += f" {rng.choice(('moving', 'going', 'that moves'))} {direction}"
        things.append(Thing(color, shape, direction, radius, x, y, sentence, is_twin))
    return things


@functools.cache
def _flow_colors(directions: tuple[str, ...]) -> np.ndarray:
    """Return a row of RGB for standing still, and one for each direction."""
    vectors = torch.tensor([(0, 0), *(DIRECTIONS[name] for name in directions)], dtype=torch.float)
    return flow_to_image(vectors.T[:, None])[:, 0].T.contiguous().numpy()


@functools.cache
def _texture() -> np.ndarray:
    coarse = np.random.default_rng(0).integers(0, 40, (_TEXTURE_SIDE // 2,) * 2, np.uint8)
    return coarse.repeat(2, axis=0).repeat(2, axis=1)
