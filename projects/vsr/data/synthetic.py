"""Generated clips for the demos: shapes and fine stripes that drift by fractions of a pixel."""

import os
import random
from functools import partial

from PIL import Image, ImageDraw

from slowvid.config import CfgNode
from slowvid.datasets import DATASET_REGISTRY
from slowvid.utils.files import build_once

from .dataset import PairedClips
from .pairs import ClipEntry

# In high-resolution pixels per frame, which is less than one pixel of the network's input.
_MAX_SPEED = 2
_ONE_STILL_CLIP_IN = 8
_SUPERSAMPLING = 3
_PIXELS_PER_SHAPE = 120


@DATASET_REGISTRY.register()
class VsrSynthetic(PairedClips):
    """Writes its clips under `OUTPUT_DIR` on first use. No two splits share a scene."""

    def find_clips(self, cfg: CfgNode) -> list[ClipEntry]:
        options = cfg.VSR.SYNTHETIC
        count = options.TRAIN_CLIPS if self.training else options.EVAL_CLIPS
        names = [f"{self.split}_{index:03}" for index in range(count)]
        shape = f"{self.split}_{count}x{options.NUM_FRAMES}x{options.SIZE}"
        write = partial(_write_clips, names=names, length=options.NUM_FRAMES, size=options.SIZE)
        folder = build_once(os.path.join(cfg.OUTPUT_DIR, "vsr_synthetic", shape), write)
        return [ClipEntry(name, os.path.join(folder, name)) for name in names]


def _write_clips(folder: str, names: list[str], length: int, size: int) -> None:
    """Write each clip as a folder of PNG frames: a crop that drifts over a random scene."""
    for number, name in enumerate(names, start=1):
        rng = random.Random(name)
        margin = _MAX_SPEED * length
        scene = _draw_scene(rng, size + 2 * margin)
        speeds = [speed for speed in range(-_MAX_SPEED, _MAX_SPEED + 1) if speed]
        is_still = number % _ONE_STILL_CLIP_IN == 0
        dx, dy = (0, 0) if is_still else rng.choices(speeds, k=2)
        os.mkdir(os.path.join(folder, name))
        for index in range(length):
            x, y = margin + index * dx, margin + index * dy
            frame = scene.crop((x, y, x + size, y + size))
            frame.save(os.path.join(folder, name, f"{index:08}.png"), compress_level=1)


def _draw_scene(rng: random.Random, size: int) -> Image.Image:
    """Draw a square image of random shapes, anti-aliased by supersampling."""

    def random_color() -> tuple[int, ...]:
        grey = rng.randint(40, 215)
        return tuple(grey + rng.randint(-40, 40) for _ in range(3))

    def random_point_near(x: float, y: float, radius: float) -> tuple[float, float]:
        return x + rng.uniform(-radius, radius), y + rng.uniform(-radius, radius)

    side = size * _SUPERSAMPLING
    scene = Image.new("RGB", (side, side), random_color())
    draw = ImageDraw.Draw(scene)
    for _ in range(size * size // _PIXELS_PER_SHAPE):
        x, y = rng.uniform(0, side), rng.uniform(0, side)
        radius = _SUPERSAMPLING * rng.uniform(3, 20)
        match rng.choice(("disc", "triangle", "line", "stripes")):
            case "disc":
                half = radius / 2
                draw.ellipse((x - half, y - half, x + half, y + half), random_color())
            case "triangle":
                draw.polygon([random_point_near(x, y, radius) for _ in range(3)], random_color())
            case "line":
                ends = [random_point_near(x, y, 2 * radius) for _ in range(2)]
                draw.line(ends, random_color(), _SUPERSAMPLING * rng.randint(2, 4))
            case "stripes":
                # The period is near the finest that a low-resolution frame can hold, so a single
                # frame is ambiguous.
                period, colors = (
                    _SUPERSAMPLING * rng.uniform(6, 11),
                    (random_color(), random_color()),
                )
                upright = rng.random() < 0.5
                for band in range(2 * rng.randint(2, 5)):
                    start, end = band * period / 2, (band + 1) * period / 2
                    left, top, right, bottom = start, 0.0, end, 2 * radius
                    if not upright:
                        left, top, right, bottom = top, left, bottom, right
                    draw.rectangle((x + left, y + top, x + right, y + bottom), colors[band % 2])
    return scene.reduce(_SUPERSAMPLING)
