"""Keys for sampling, decoding and cropping clips."""

from collections.abc import Iterator
from typing import Any

from yacs.config import CfgNode

from slowvid.config.rules import at_least, one_of

CONFIG_DEFAULTS: dict[str, Any] = {
    "DATA": {
        # A clip lasts NUM_FRAMES * SAMPLING_RATE / TARGET_FPS seconds. At a SAMPLING_RATE of 0,
        # its frames are spread over the whole video.
        "NUM_FRAMES": 8,
        "SAMPLING_RATE": 8,
        "TARGET_FPS": 30.0,
        # Training adds up to this much to TARGET_FPS.
        "TRAIN_JITTER_FPS": 0.0,
        # Random clips from each video in an epoch.
        "TRAIN_CLIPS_PER_VIDEO": 1,
        # Spread test clips from one end of the video to the other.
        "USE_OFFSET_SAMPLING": False,
        # Large frames shrink while they are decoded, but never below this or what the crops need.
        # 0 keeps them whole.
        "DECODING_SHORT_SIZE": 256,
        # The side of the square that the model sees. Validation uses the first.
        "TRAIN_CROP_SIZE": 224,
        "TEST_CROP_SIZE": 256,
        # The range of the short side before the training crop.
        "TRAIN_JITTER_SCALES": [256, 320],
        # "bilinear", "bilinear_antialiased" or "bicubic_antialiased".
        "INTERPOLATION": "bilinear",
        # If False, the whole picture is squeezed into a square.
        "KEEP_ASPECT": True,
        # Of a centre crop's offset: "up" (PySlowFast), "down" (transformers) or "even" (timm).
        "CROP_ROUNDING": "up",
        # Draw the short side uniformly in its reciprocal.
        "INV_UNIFORM_SAMPLE": False,
        # Train on a random share of the area instead, at a random aspect ratio.
        "TRAIN_JITTER_SCALES_RELATIVE": [],
        "TRAIN_JITTER_ASPECT_RELATIVE": [],
        # Let that area move during the clip.
        "TRAIN_JITTER_MOTION_SHIFT": False,
        # Mirror half of the training clips.
        "RANDOM_FLIP": True,
        # Per RGB channel, of values from 0 to 1. If not set, those of the weights that are loaded.
        "MEAN": [0.45, 0.45, 0.45],
        "STD": [0.225, 0.225, 0.225],
        # Swap red and blue after normalising.
        "REVERSE_INPUT_CHANNEL": False,
        # How a video's test views are combined: "sum" or "max".
        "ENSEMBLE_METHOD": "sum",
    },
    # Clips from each video: the centre one, or several that are spread as the test's are.
    "VAL": {"NUM_ENSEMBLE_VIEWS": 1},
    "TEST": {
        # Clips from each video, and crops (1 or 3) from each clip.
        "NUM_ENSEMBLE_VIEWS": 10,
        "NUM_SPATIAL_CROPS": 3,
        # Where a test's only clip lies in the video: "centre", or "start" as in PySlowFast.
        "SINGLE_CLIP": "centre",
        # A test's only crop of a frame list, such as Charades or Something-Something: "centre",
        # or "left" for the left or top one, as in PySlowFast.
        "SINGLE_CROP": "centre",
    },
}

INTERPOLATIONS = ("bilinear", "bilinear_antialiased", "bicubic_antialiased")


def check_config(cfg: CfgNode) -> Iterator[str]:
    data = cfg.DATA
    yield from at_least(cfg, 1, "DATA.NUM_FRAMES", "VAL.NUM_ENSEMBLE_VIEWS")
    yield from at_least(cfg, 1, "TEST.NUM_ENSEMBLE_VIEWS")
    yield from at_least(cfg, 1, "DATA.TRAIN_CROP_SIZE", "DATA.TEST_CROP_SIZE")
    yield from at_least(cfg, 1, "DATA.TRAIN_CLIPS_PER_VIDEO")
    yield from at_least(cfg, 0, "DATA.TRAIN_JITTER_FPS", "DATA.DECODING_SHORT_SIZE")
    yield from at_least(cfg, int(cfg.DETECTION.ENABLE), "DATA.SAMPLING_RATE")
    if data.TRAIN_JITTER_FPS and not data.SAMPLING_RATE:
        yield "DATA.TRAIN_JITTER_FPS has no effect at a DATA.SAMPLING_RATE of 0."
    yield from one_of(cfg, "DATA.INTERPOLATION", INTERPOLATIONS)
    yield from one_of(cfg, "DATA.CROP_ROUNDING", ("up", "down", "even"))
    for key in ("INTERPOLATION", "KEEP_ASPECT", "CROP_ROUNDING") if cfg.DETECTION.ENABLE else ():
        if data[key] != CONFIG_DEFAULTS["DATA"][key]:
            yield f"Detection resizes as PySlowFast does. Leave DATA.{key} unset."
    if not data.KEEP_ASPECT and cfg.TEST.NUM_SPATIAL_CROPS == 3:
        yield "Without DATA.KEEP_ASPECT, all crops are the same. Set TEST.NUM_SPATIAL_CROPS 1."
    yield from one_of(cfg, "DATA.ENSEMBLE_METHOD", ("sum", "max"))
    yield from one_of(cfg, "TEST.NUM_SPATIAL_CROPS", (1, 3))
    yield from one_of(cfg, "TEST.SINGLE_CLIP", ("centre", "start"))
    yield from one_of(cfg, "TEST.SINGLE_CROP", ("centre", "left"))
    if not data.TARGET_FPS > 0:
        yield f"DATA.TARGET_FPS is {data.TARGET_FPS}; it must be above 0."
    for key in ("MEAN", "STD"):
        if len(data[key]) not in (1, 3):
            yield f"DATA.{key} is {data[key]}; give one value, or one for each of R, G and B."
        if not all(abs(value) <= 1 for value in data[key]):
            yield f"DATA.{key} is {data[key]}, but pixels run from 0 to 1 here. Divide it by 255."
    if not all(value > 0 for value in data.STD):
        yield f"DATA.STD is {data.STD}; its values must be above 0."
    yield from _check_jitter(data)


def _check_jitter(data: CfgNode) -> Iterator[str]:
    scales = data.TRAIN_JITTER_SCALES
    area, aspect = data.TRAIN_JITTER_SCALES_RELATIVE, data.TRAIN_JITTER_ASPECT_RELATIVE
    if not _is_range(scales) or not all(isinstance(side, int) for side in scales):
        yield f"DATA.TRAIN_JITTER_SCALES is {scales}; write [least, most] in pixels."
    elif not area and scales[0] < data.TRAIN_CROP_SIZE:
        yield (
            f"DATA.TRAIN_CROP_SIZE ({data.TRAIN_CROP_SIZE}) does not fit in frames scaled to "
            f"DATA.TRAIN_JITTER_SCALES ({scales}). Raise the scales, or lower the crop size."
        )
    if area and not (_is_range(area) and area[1] <= 1):
        yield f"DATA.TRAIN_JITTER_SCALES_RELATIVE is {area}; write [least, most] within (0, 1]."
    if aspect and not _is_range(aspect):
        yield f"DATA.TRAIN_JITTER_ASPECT_RELATIVE is {aspect}; write [least, most] above 0."
    if bool(area) != bool(aspect):
        yield "Set both DATA.TRAIN_JITTER_SCALES_RELATIVE and DATA.TRAIN_JITTER_ASPECT_RELATIVE."
    if data.TRAIN_JITTER_MOTION_SHIFT and not area:
        yield "DATA.TRAIN_JITTER_MOTION_SHIFT needs DATA.TRAIN_JITTER_SCALES_RELATIVE."


def _is_range(values: list[Any]) -> bool:
    numbers = all(isinstance(value, int | float) for value in values)
    return numbers and len(values) == 2 and 0 < values[0] <= values[1]
