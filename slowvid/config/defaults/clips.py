"""Clip options: frame sampling, decoding, cropping and normalisation."""

import math
from collections.abc import Iterator
from typing import Any

from yacs.config import CfgNode

from slowvid.config.origins import origin_of
from slowvid.config.rules import at_least, one_of

CONFIG_DEFAULTS: dict[str, Any] = {
    "DATA": {
        # The number of frames in a clip. A clip lasts NUM_FRAMES * SAMPLING_RATE / TARGET_FPS
        # seconds.
        "NUM_FRAMES": 8,
        # The temporal stride between a clip's frames, counted at TARGET_FPS. With 0, the frames are
        # spread over the whole video.
        "SAMPLING_RATE": 8,
        # The frame rate at which SAMPLING_RATE is counted, whatever a video's own frame rate is.
        "TARGET_FPS": 30.0,
        # Frame rate augmentation: each training clip adds a random amount, up to this much, to
        # TARGET_FPS.
        "TRAIN_JITTER_FPS": 0.0,
        # The number of random clips taken from each video in an epoch.
        "TRAIN_CLIPS_PER_VIDEO": 1,
        # Spread the test clips so that the first starts with the video and the last ends with it.
        "USE_OFFSET_SAMPLING": False,
        # Decode the picture that a player shows: tone-map HDR, make pixels square, and put black
        # bars around frames whose shape changes in mid-stream. False keeps the stored pixels.
        "AS_DISPLAYED": True,
        # Large frames are downscaled during decoding, but their short side stays at least this many
        # pixels, and as large as the crops need. 0 decodes at full size.
        "DECODING_SHORT_SIZE": 256,
        # The side, in pixels, of the square crop for training and validation.
        "TRAIN_CROP_SIZE": 224,
        # The side, in pixels, of the square crop for the test.
        "TEST_CROP_SIZE": 256,
        # Before the training crop, the short side is resized to a random length in this [minimum,
        # maximum] range of pixels.
        "TRAIN_JITTER_SCALES": [256, 320],
        # How frames are resized: "bilinear", "bilinear_antialiased" or "bicubic_antialiased".
        "INTERPOLATION": "bilinear",
        # Keep the aspect ratio when resizing. If False, the whole frame is squeezed into a square.
        "KEEP_ASPECT": True,
        # Evaluate on all of the picture, in place of a centre crop: on the whole frame squeezed
        # into a square and, if the frame is wider or taller than about 4:3, also on a square around
        # the motion. Training crops come from the same two views. Without KEEP_ASPECT there is
        # only the first view, and a test with three spatial crops keeps those. The default is True
        # with a MODEL.BACKBONE.
        "WHOLE_PICTURE": False,
        # Brighten each dark clip, with one contrast stretch and one gamma for all of its frames.
        # Well-lit clips are not changed. The default is True with a MODEL.BACKBONE.
        "BRIGHTEN": False,
        # The length in seconds of the videos or spans that the model is trained on. It is the
        # default window of `predict`. With SAMPLING_RATE 0, a new run measures it on its training
        # set, unless it is set.
        "CLIP_SECONDS": 0.0,
        # Cut each span that is at least twice as long as CLIP_SECONDS into windows of about that
        # length, in every split. Regression never does, as a number describes its whole span.
        "CUT_LONG_SPANS": True,
        # A video's shorter last window is viewed as a shorter video. If True, as for runs of
        # earlier releases, its frames keep their places in a whole window, and the last repeats.
        "PAD_LAST_WINDOW": False,
        # How a centre crop's offset is rounded to whole pixels: "up" (as in PySlowFast), "down"
        # (transformers) or "even" (timm).
        "CROP_ROUNDING": "up",
        # Sample the reciprocal of the short side uniformly, which favours the small end of
        # TRAIN_JITTER_SCALES.
        "INV_UNIFORM_SAMPLE": False,
        # Train with a random resized crop instead of TRAIN_JITTER_SCALES. This is the [minimum,
        # maximum] of the crop's fraction of the frame's area.
        "TRAIN_JITTER_SCALES_RELATIVE": [],
        # The [minimum, maximum] of the random resized crop's aspect ratio.
        "TRAIN_JITTER_ASPECT_RELATIVE": [],
        # Let the random resized crop move during the clip.
        "TRAIN_JITTER_MOTION_SHIFT": False,
        # Flip each training clip horizontally with probability 0.5.
        "RANDOM_FLIP": True,
        # The mean that normalises each RGB channel, for pixel values from 0 to 1. If not set, it
        # comes from the checkpoint that is loaded.
        "MEAN": [0.45, 0.45, 0.45],
        # The standard deviation that normalises each RGB channel. The same rules apply as for MEAN.
        "STD": [0.225, 0.225, 0.225],
        # Convert RGB to BGR after normalising.
        "REVERSE_INPUT_CHANNEL": False,
        # How the scores of a video's test views are combined: "sum" or "max".
        "ENSEMBLE_METHOD": "sum",
    },
    # The number of validation clips from each video. A single clip is taken from the centre, and
    # several are spread as in the test.
    "VAL": {"NUM_ENSEMBLE_VIEWS": 1},
    "TEST": {
        # The number of test clips from each video.
        "NUM_ENSEMBLE_VIEWS": 10,
        # The number of spatial crops from each test clip: 1 or 3.
        "NUM_SPATIAL_CROPS": 3,
        # Where the clip lies in the video when the test takes only one: "centre", or "start" as in
        # PySlowFast.
        "SINGLE_CLIP": "centre",
        # Where the crop lies when the test takes only one from a frame-list data set, such as
        # Charades or Something-Something: "centre", or "left" for the left or top crop, as in
        # PySlowFast.
        "SINGLE_CROP": "centre",
    },
}

INTERPOLATIONS = ("bilinear", "bilinear_antialiased", "bicubic_antialiased")


def check_config(cfg: CfgNode) -> Iterator[str]:
    """Yield an error message for each invalid clip option."""
    data = cfg.DATA
    yield from at_least(cfg, 1, "DATA.NUM_FRAMES", "VAL.NUM_ENSEMBLE_VIEWS")
    yield from at_least(cfg, 1, "TEST.NUM_ENSEMBLE_VIEWS")
    yield from at_least(cfg, 1, "DATA.TRAIN_CROP_SIZE", "DATA.TEST_CROP_SIZE")
    yield from at_least(cfg, 1, "DATA.TRAIN_CLIPS_PER_VIDEO")
    yield from at_least(cfg, 0, "DATA.TRAIN_JITTER_FPS", "DATA.DECODING_SHORT_SIZE")
    # Detection's clips are centred on a key frame, so they cannot span the whole video.
    min_sampling_rate = 1 if cfg.DETECTION.ENABLE else 0
    yield from at_least(cfg, min_sampling_rate, "DATA.SAMPLING_RATE")
    if data.TRAIN_JITTER_FPS and not data.SAMPLING_RATE:
        yield "DATA.TRAIN_JITTER_FPS has no effect at a DATA.SAMPLING_RATE of 0."
    if not 0 <= data.CLIP_SECONDS < math.inf:
        yield f"DATA.CLIP_SECONDS is {data.CLIP_SECONDS}; it must be a number from 0."
    yield from one_of(cfg, "DATA.INTERPOLATION", INTERPOLATIONS)
    yield from one_of(cfg, "DATA.CROP_ROUNDING", ("up", "down", "even"))
    if cfg.DETECTION.ENABLE:
        for key in ("INTERPOLATION", "KEEP_ASPECT", "CROP_ROUNDING", "WHOLE_PICTURE", "BRIGHTEN"):
            if data[key] != CONFIG_DEFAULTS["DATA"][key]:
                yield f"Detection resizes as PySlowFast does. Leave DATA.{key} unset."
    # A backbone takes one crop by default, but that is filled in only after this check has run.
    is_unset = cfg.MODEL.BACKBONE and origin_of(cfg, "TEST.NUM_SPATIAL_CROPS") == "default"
    if not data.KEEP_ASPECT and cfg.TEST.NUM_SPATIAL_CROPS == 3 and not is_unset:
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
    """Check the ranges of the random training crop. `data` is `cfg.DATA`."""
    scales = data.TRAIN_JITTER_SCALES
    area, aspect = data.TRAIN_JITTER_SCALES_RELATIVE, data.TRAIN_JITTER_ASPECT_RELATIVE
    if not _is_range(scales) or not all(isinstance(side, int) for side in scales):
        yield f"DATA.TRAIN_JITTER_SCALES is {scales}; write [min, max] in pixels."
    elif not area and scales[0] < data.TRAIN_CROP_SIZE:
        yield (
            f"DATA.TRAIN_CROP_SIZE ({data.TRAIN_CROP_SIZE}) does not fit in frames scaled to "
            f"DATA.TRAIN_JITTER_SCALES ({scales}). Raise the scales, or lower the crop size."
        )
    if area and not (_is_range(area) and area[1] <= 1):
        yield f"DATA.TRAIN_JITTER_SCALES_RELATIVE is {area}; write [min, max] within (0, 1]."
    if aspect and not _is_range(aspect):
        yield f"DATA.TRAIN_JITTER_ASPECT_RELATIVE is {aspect}; write [min, max] above 0."
    if bool(area) != bool(aspect):
        yield "Set both DATA.TRAIN_JITTER_SCALES_RELATIVE and DATA.TRAIN_JITTER_ASPECT_RELATIVE."
    if data.TRAIN_JITTER_MOTION_SHIFT and not area:
        yield "DATA.TRAIN_JITTER_MOTION_SHIFT needs DATA.TRAIN_JITTER_SCALES_RELATIVE."


def _is_range(values: list[Any]) -> bool:
    """Tell whether `values` is a [minimum, maximum] pair of positive numbers."""
    numbers = all(isinstance(value, int | float) for value in values)
    return numbers and len(values) == 2 and 0 < values[0] <= values[1]
