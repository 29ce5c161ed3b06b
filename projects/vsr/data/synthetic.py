"""Generated clips for the demos: shapes and fine stripes that drift by fractions of a pixel."""

import os
import random
from functools import partial

from PIL import Image, ImageDraw

from slowvid.config import CfgNode
from slowvid.datasets import DATASET_REGISTRY
from slowvid.utils.files import build_once

from .dataset import PairedClips
from .pairs import Clip

# In full-size pixels a frame, so below one pixel of the input.
_MAX_SPEED = 2
_ONE_STILL_CLIP_IN = 8
_SUPERSAMPLING = 3
_PIXELS_PER_SHAPE = 120


@DATASET_REGISTRY.register()
class VsrSynthetic(PairedClips):
    """Writes its clips under `OUTPUT_DIR` on first use. No two splits share a scene."""

    def find_clips(self, cfg: CfgNode) -> list[Clip]:
        options = cfg.VSR.SYNTHETIC
        count = options.TRAIN_CLIPS if self.training else options.EVAL_CLIPS
        names = [f"{self.split}_{index:03}" for index in range(count)]
        shape = f"{self.split}_{count}x{options.NUM_FRAMES}x{options.SIZE}"
        write = partial(_write_clips, names=names, length=options.NUM_FRAMES, size=options.SIZE)
        folder = build_once(os.path.join(cfg.OUTPUT_DIR, "vsr_synthetic", shape), write)
        return [Clip(name, os.path.join(folder, name)) for name in names]


def _write_clips(folder: str, names: list[str], length: int, size: int) -> None:
    for number, name in enumerate(names, start=1):
        rng = random.Random(name)
        reach = _MAX_SPEED * length
        scene = _draw_scene(rng, size + 2 * reach)
        speeds = [speed for speed in range(-_MAX_SPEED, _MAX_SPEED + 1) if speed]
        dx, dy = rng.choices(speeds, k=2) if number % _ONE_STILL_CLIP_IN else (0, 0)
        os.mkdir(os.path.join(folder, name))
        for index in range(length):
            x, y = reach + index * dx, reach + index * dy
            frame = scene.crop((x, y, x + size, y + size))
            frame.save(os.path.join(folder, name, f"{index:08}.png"), compress_level=1)


def _draw_scene(rng: random.Random, size: int) -> Image.Image:
    def color() -> tuple[int, ...]:
        grey = rng.randint(40, 215)
        return tuple(grey + rng.randint(-40, 40) for _ in range(3))

    def near(x: float, y: float, radius: float) -> tuple[float, float]:
        return x + rng.uniform(-radius, radius), y + rng.uniform(-radius, radius)

    side = size * _SUPERSAMPLING
    scene = Image.new("RGB", (side, side), color())
    draw = ImageDraw.Draw(scene)
    for _ in range(size * size // _PIXELS_PER_SHAPE):
        x, y = rng.uniform(0, side), rng.uniform(0, side)
        radius = _SUPERSAMPLING * rng.uniform(3, 20)
        match rng.choice(("disc", "triangle", "line", "stripes")):
            case "disc":
                half = radius / 2
                draw.ellipse((x - half, y - half, x + half, y + half), color())
            case "triangle":
                draw.polygon([near(x, y, radius) for _ in range(3)], color())
            case "line":
                ends = [near(x, y, 2 * radius) for _ in range(2)]
                draw.line(ends, color(), _SUPERSAMPLING * rng.randint(2, 4))
            case "stripes":
                # Around the finest that the input can hold, so that one frame is ambiguous.
                period, colors = _SUPERSAMPLING * rng.uniform(6, 11), (color(), color())
                upright = rng.random() < 0.5
                for band in range(2 * rng.randint(2, 5)):
                    start, end = band * period / 2, (band + 1) * period / 2
                    left, top, right, bottom = start, 0.0, end, 2 * radius
                    if not upright:
                        left, top, right, bottom = top, left, bottom, right
                    draw.rectangle((x + left, y + top, x + right, y + bottom), colors[band % 2])
    return scene.reduce(_SUPERSAMPLING)
