"""The arguments of the commands that use a trained model."""

import argparse
import math

from slowvid.cli.arguments import positive
from slowvid.utils.errors import UserError
from slowvid.utils.machine import DEVICE_HELP

# These keys are of a job, so an override of one would do nothing here.
_OF_A_JOB = (
    *("SOLVER.", "DATA_LOADER.", "TENSORBOARD.", "TRAIN.", "VAL.", "TEST.", "AUG.", "MIXUP."),
    "PROBE.",
    *("NUM_GPUS", "NUM_PROCS", "NUM_SHARDS", "OUTPUT_DIR", "METRICS", "HOOKS", "COMPILE", "LOG_"),
)
_OF_THE_MODEL = (
    *("TRAIN.DATASET", "TEST.DATASET", "TEST.CHECKPOINT_CLEAR_NAME_PATTERN"),
    *("TEST.NUM_ENSEMBLE_VIEWS", "TEST.NUM_SPATIAL_CROPS"),
    *("TEST.SINGLE_CLIP", "TEST.SINGLE_CROP"),
)
_OF_VIEWING = ("TEST.BATCH_SIZE", "TEST.MIXED_PRECISION", "TRAIN.AMP_DTYPE")


def model_parser(command: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"slowvid {command}", None, description, allow_abbrev=False)
    parser.add_argument("checkpoint", help="a run's folder, a weights file, or a published model")
    parser.add_argument(
        "--cfg", default="", metavar="FILE", help="for weights that carry no config"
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
    add = parser.add_argument
    add("videos", nargs="+", metavar="video", help="a file, or a folder of videos or of frames")
    add("--window", type=_seconds, metavar="SECONDS", help="give a result for each such stretch")
    add("--stride", type=_seconds, metavar="SECONDS", help="between windows (default: a window)")
    add(
        "--clips",
        type=positive,
        metavar="N",
        help="from each video or window (default: the test's)",
    )
    add("--crops", type=int, choices=(1, 3), help="from each clip (default: the test's)")
    add("--device", help=DEVICE_HELP)


def overrides_of(args: argparse.Namespace, views_videos: bool = True) -> list[str]:
    useful = (*_OF_THE_MODEL, *(_OF_VIEWING if views_videos else ()))
    for key in args.opts[::2]:
        if key.startswith(_OF_A_JOB) and key not in useful:
            raise UserError(f"--opts: {key} would change nothing here.")
    flags = {"clips": "TEST.NUM_ENSEMBLE_VIEWS", "crops": "TEST.NUM_SPATIAL_CROPS"}
    given = {key: value for flag, key in flags.items() if (value := getattr(args, flag, None))}
    return [*args.opts, *(str(word) for pair in given.items() for word in pair)]


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")
