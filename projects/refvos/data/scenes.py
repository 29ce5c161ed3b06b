"""Synthetic data for the demo: scenes of three shapes, two of which differ only in their motion."""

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

from .clips import FlowClip, write_png
from .dataset import Referral, ReferringDataset
from .masks import Masks

COLORS = {
    "red": (215, 50, 40),
    "green": (50, 190, 60),
    "blue": (50, 80, 215),
    "yellow": (215, 205, 50),
}
SHAPES = ("square", "disc", "diamond")
#: Velocities in pixels per frame, to the right and downwards. "" stands still.
DIRECTIONS = {"left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1), "": (0, 0)}
_BACKGROUND_COLOR = (110, 110, 110)
_TEXTURE_SIDE = 256


class SceneObject(NamedTuple):
    """One moving shape, with the sentence that describes it."""

    color: str
    shape: str
    direction: str
    radius: int
    #: The centre's position in the middle frame.
    x: int
    y: int
    sentence: str
    #: Whether another shape looks the same, so that only the motion identifies this shape.
    needs_motion: bool


class ShapeScene(FlowClip):
    """A clip that is drawn on demand, with its exact optical flow as RGB images.

    No shapes overlap in its middle frame.
    """

    def __init__(self, name: str, side: int, frame_names: Sequence[str]) -> None:
        self.name, self.side, self.frame_names = name, side, frame_names
        rng = random.Random(name)
        self.objects = _place_objects(rng, side)
        self._texture_shift = rng.randrange(_TEXTURE_SIDE), rng.randrange(_TEXTURE_SIDE)

    def frames(self, positions: Sequence[int]) -> list[np.ndarray]:
        object_colors = [COLORS[scene_object.color] for scene_object in self.objects]
        colors = np.array([_BACKGROUND_COLOR, *object_colors], np.uint8)
        images = []
        for position in positions:
            object_map = self.object_map(position)
            # The texture moves with each object, so that an estimator can find the flow too.
            texture = self._shifted_texture(0, 0)
            for number, scene_object in enumerate(self.objects, start=1):
                x, y = self._centre(scene_object, position)
                texture = np.where(object_map == number, self._shifted_texture(x, y), texture)
            images.append(colors.take(object_map, axis=0) + texture[..., None])
        return images

    def flows(self, positions: Sequence[int]) -> list[np.ndarray]:
        colors = _flow_colors(tuple(scene_object.direction for scene_object in self.objects))
        return [colors.take(self.object_map(position), axis=0) for position in positions]

    def object_map(self, position: int) -> np.ndarray:
        """Return which object each pixel shows, S x S: its number from 1, or 0 for background."""
        object_map = np.zeros((self.side, self.side), np.uint8)
        coordinates = np.arange(self.side)
        for number, scene_object in enumerate(self.objects, start=1):
            x, y = self._centre(scene_object, position)
            distance_x, distance_y = abs(coordinates - x), abs(coordinates - y)[:, None]
            radius = scene_object.radius
            match scene_object.shape:
                case "square":
                    object_map[(distance_x < radius) & (distance_y < radius)] = number
                case "disc":
                    object_map[distance_x**2 + distance_y**2 <= radius * (radius + 1)] = number
                case "diamond":
                    object_map[distance_x + distance_y <= radius + 1] = number
        return object_map

    def _centre(self, scene_object: SceneObject, position: int) -> tuple[int, int]:
        """Return an object's x and y in the frame at `position`."""
        time = position - len(self.frame_names) // 2
        dx, dy = DIRECTIONS[scene_object.direction]
        return scene_object.x + time * dx, scene_object.y + time * dy

    def _shifted_texture(self, x: int, y: int) -> np.ndarray:
        """Return the scene's noise texture, S x S, moved right by `x` and down by `y`."""
        coordinates = np.arange(self.side)
        left, top = self._texture_shift
        rows = _texture().take(coordinates + top - y, axis=0, mode="wrap")
        return rows.take(coordinates + left - x, axis=1, mode="wrap")


@dataclass
class SceneMasks(Masks):
    """The masks of the object with the number `instance`, drawn on demand."""

    scene: ShapeScene
    instance: int

    def read(self, frame: str) -> np.ndarray:
        return self.scene.object_map(self.scene.frame_names.index(frame)) == self.instance


@DATASET_REGISTRY.register()
class RefvosScenes(ReferringDataset):
    """Generated scenes, with a sample for each object in the middle frame.

    No two splits share a scene. One test scene is saved under `OUTPUT_DIR`, to try commands on.
    """

    def find_referrals(self, cfg: CfgNode) -> list[Referral]:
        options, referrals = cfg.REFVOS.SCENES, []
        frame_names = [f"{number:05}" for number in range(1, options.NUM_FRAMES + 1)]
        middle_frame = frame_names[len(frame_names) // 2]
        num_scenes = options.TRAIN_SCENES if self.training else options.EVAL_SCENES
        for index in range(num_scenes):
            scene = ShapeScene(f"{self.split}_{index:04}", self.side, frame_names)
            for number, described in enumerate(scene.objects, start=1):
                if options.SENTENCES == "motion" and not described.needs_motion:
                    continue
                if options.SENTENCES == "appearance" and described.needs_motion:
                    continue
                if options.SENTENCES == "swapped":  # Take the next object's sentence.
                    described = scene.objects[number % len(scene.objects)]
                masks = SceneMasks(scene, number)
                referrals.append(Referral(scene, described.sentence, masks, [middle_frame]))
            if self.split == "test" and index == 0:
                example_folder = os.path.join(cfg.OUTPUT_DIR, "example")
                build_once(example_folder, functools.partial(_save_example, scene))
        return referrals


def _save_example(scene: ShapeScene, folder: str) -> None:
    """Write a scene's frames, flow images and sentences, as inputs for the segment command."""
    positions = range(len(scene.frame_names))
    for kind, images in (("frames", scene.frames(positions)), ("flow", scene.flows(positions))):
        for name, image in zip(scene.frame_names, images, strict=True):
            write_png(os.path.join(folder, kind, f"{name}.png"), image)
    with open(os.path.join(folder, "sentences.txt"), "w") as file:
        file.writelines(f"{scene_object.sentence}\n" for scene_object in scene.objects)


def _place_objects(rng: random.Random, side: int) -> list[SceneObject]:
    """Return two twins, which look alike but move differently, and a third object.

    Each object gets a random quadrant of the image, so its position says nothing about it.
    """
    twin_look, third_look = [
        (color, rng.choice(SHAPES), round(side * rng.uniform(0.13, 0.18)))
        for color in rng.sample(list(COLORS), 2)
    ]
    moving = [direction for direction in DIRECTIONS if direction]
    directions = rng.sample(moving, 2)
    # The third object mostly stands still. Otherwise the flow alone would show every outline.
    directions.append(rng.choice(moving) if rng.random() < 0.25 else "")
    half = side // 2
    objects = []
    for index, quadrant in enumerate(rng.sample(range(4), 3)):
        is_twin, direction = index < 2, directions[index]
        color, shape, radius = twin_look if is_twin else third_look
        margin = min(radius + 1, half // 2)
        max_offset = max(half - 1 - margin, margin)
        column, row = divmod(quadrant, 2)
        x = half * column + rng.randint(margin, max_offset)
        y = half * row + rng.randint(margin, max_offset)
        sentence = f"the {color} {shape}"
        if is_twin:
            verb = rng.choice(("moving", "going", "that moves"))
            sentence += f" {verb} {direction}"
        objects.append(SceneObject(color, shape, direction, radius, x, y, sentence, is_twin))
    return objects


@functools.cache
def _flow_colors(directions: tuple[str, ...]) -> np.ndarray:
    """Return the flow image's RGB colours, K x 3: for no motion, and then for each direction."""
    vectors = torch.tensor([(0, 0), *(DIRECTIONS[name] for name in directions)], dtype=torch.float)
    return flow_to_image(vectors.T[:, None])[:, 0].T.contiguous().numpy()


@functools.cache
def _texture() -> np.ndarray:
    """Return a fixed square of uint8 noise, in blocks of 2 x 2 pixels."""
    coarse = np.random.default_rng(0).integers(0, 40, (_TEXTURE_SIDE // 2,) * 2, np.uint8)
    return coarse.repeat(2, axis=0).repeat(2, axis=1)
