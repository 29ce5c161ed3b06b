"""The arguments of the commands that use a trained model."""

import argparse
import contextlib
import math
import re

from slowvid.cli.arguments import positive_int
from slowvid.cli.help import CommandParser
from slowvid.config.spelling import check_model_spelling
from slowvid.utils.errors import UserError
from slowvid.utils.machine import DEVICE_HELP

# The config options of training and testing, by prefix. Overriding them has no effect here.
_JOB_OPTIONS = (
    *("SOLVER.", "DATA_LOADER.", "TENSORBOARD.", "TRAIN.", "VAL.", "TEST.", "AUG.", "MIXUP."),
    *("PROBE.", "DEBUG_RUN.", "MLFLOW.", "WANDB.", "DATA.SUMMARY_FILE"),
    *("NUM_GPUS", "NUM_PROCS", "NUM_SHARDS", "OUTPUT_DIR", "METRICS", "HOOKS", "COMPILE", "LOG_"),
)
# The exceptions: options that describe the model, and options of running it over videos.
_MODEL_OPTIONS = (
    *("TRAIN.DATASET", "TEST.DATASET", "TEST.CHECKPOINT_CLEAR_NAME_PATTERN"),
    "TRAIN.ALLOW_CHANGED_CODE",
    *("TEST.NUM_ENSEMBLE_VIEWS", "TEST.NUM_SPATIAL_CROPS"),
    *("TEST.SINGLE_CLIP", "TEST.SINGLE_CROP"),
)
_INFERENCE_OPTIONS = (
    "TEST.BATCH_SIZE",
    "TEST.DTYPE",
    "TEST.MIXED_PRECISION",
    "TRAIN.AMP_DTYPE",
    "COMPILE",
    "PROBE.CACHE_DIR",
)
_DEVICE_BY_GPU_COUNT = {"0": "cpu", "1": "cuda:0", "auto": None}


def model_parser(command: str, description: str | None) -> argparse.ArgumentParser:
    """Return a parser for a checkpoint, `--cfg` and `--opts`."""
    parser = CommandParser(command, description)
    parser.add_argument("checkpoint", help="a run's folder, a weights file, or a published model")
    parser.add_argument(
        "--cfg", default="", metavar="FILE", help="for a checkpoint without a config"
    )
    add_overrides(parser)
    return parser


def add_overrides(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--opts",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY VALUE",
        help="config overrides; put them last",
    )


def add_video_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the input videos, and the options that say how clips are sampled from them."""
    add = parser.add_argument
    add("videos", nargs="+", metavar="video", help="a file, or a folder of videos or of frames")
    add("--window", type=_seconds, metavar="SECONDS", help="give a result for each window")
    add("--stride", type=_seconds, metavar="SECONDS", help="between windows (default: a window)")
    add(
        "--clips",
        type=positive_int,
        metavar="N",
        help="from each video or window (default: the test's)",
    )
    add("--crops", type=_crop_count, metavar="1|3", help="from each clip (default: the test's)")
    add(
        "--crop",
        type=_crop_box,
        action="append",
        metavar="X,Y,WIDTH,HEIGHT",
        help="use only this region of the picture, in pixels from its top left corner",
    )
    add(
        "--skip-still",
        type=_pixel_level,
        metavar="LEVEL",
        help="reuse the last window's result while pixels change by at most this, of 255 (try 4)",
    )
    add("--device", help=DEVICE_HELP)


def check_overrides(args: argparse.Namespace) -> None:
    """Report a misspelt option of `--opts` or `--cfg` now, before torch is imported.

    `--opts NUM_GPUS 0` and `NUM_GPUS 1` are turned into `--device`, in a command that has that.
    """
    if hasattr(args, "device"):
        _move_gpu_count_to_device(args)
    check_model_spelling(getattr(args, "cfg", ""), overrides_of(args))


def _move_gpu_count_to_device(args: argparse.Namespace) -> None:
    while "NUM_GPUS" in (keys := args.opts[:-1:2]):
        position = 2 * keys.index("NUM_GPUS")
        count = args.opts[position + 1]
        del args.opts[position : position + 2]
        if count not in _DEVICE_BY_GPU_COUNT or args.device:
            raise UserError(
                f"--opts: leave out NUM_GPUS {count}. This command chooses its device with "
                "--device, as in --device cpu or --device cuda:1."
            )
        args.device = _DEVICE_BY_GPU_COUNT[count]


def overrides_of(args: argparse.Namespace, reads_videos: bool = True) -> list[str]:
    """Return `--opts`, `--clips` and `--crops` as a flat list of config overrides.

    Args:
        args: The parsed arguments.
        reads_videos: Whether the command runs the model over videos, which `export` does not.
    """
    allowed = _MODEL_OPTIONS + _INFERENCE_OPTIONS if reads_videos else _MODEL_OPTIONS
    for key in args.opts[::2]:
        if key == "NUM_GPUS":
            raise UserError("--opts: leave out NUM_GPUS. This command chooses its device itself.")
        if key.startswith(_JOB_OPTIONS) and key not in allowed:
            raise UserError(f"--opts: {key} has no effect in this command.")
    overrides = list(args.opts)
    if getattr(args, "clips", None):
        overrides += ["TEST.NUM_ENSEMBLE_VIEWS", str(args.clips)]
    if getattr(args, "crops", None):
        overrides += ["TEST.NUM_SPATIAL_CROPS", str(args.crops)]
    return overrides


def single_crop(args: argparse.Namespace) -> tuple[int, ...] | None:
    """Return the region of `--crop` for files, which all have the same one."""
    if args.crop and len(args.crop) > 1:
        raise UserError("Give --crop once. Only live sources can each have their own region.")
    return args.crop[0] if args.crop else None


def _crop_count(text: str) -> int:
    """An argparse type for `--crops`."""
    if text in ("1", "3"):
        return int(text)
    advice = f" For a region of the picture, write --crop {text}" if "," in text else ""
    raise argparse.ArgumentTypeError(f"{text!r} is not 1 or 3.{advice}")


def _crop_box(text: str) -> tuple[int, ...]:
    """An argparse type for `--crop`."""
    if re.fullmatch(r"(\d+, ?){2}[1-9]\d*, ?[1-9]\d*", text):
        return tuple(int(number) for number in text.split(","))
    advice = f" For a number of crops, write --crops {text}" if text in ("1", "3") else ""
    raise argparse.ArgumentTypeError(
        f"{text!r} is not X,Y,WIDTH,HEIGHT in whole pixels, such as 320,0,640,360.{advice}"
    )


def _pixel_level(text: str) -> float:
    """An argparse type for a change of pixel values."""
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < 255:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to below 255")


def _seconds(text: str) -> float:
    """An argparse type for a duration."""
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")
