"""Action4D's config options, with their defaults and their checks."""

from collections.abc import Iterator
from typing import Any

from slowvid.config import CfgNode, are_whole, flatten
from slowvid.config.rules import at_least, between, finite, inside_output_dir

#: The config options that this project adds, with their defaults.
CONFIG_DEFAULTS: dict[str, Any] = {
    "ACTION4D": {
        # Cells along x, y and height.
        "GRID": [61, 61, 85],
        "MODEL": {
            # The number of channels in each block.
            "CHANNELS": [64, 128, 256, 256],
            # The hidden size of the LSTM.
            "HIDDEN": 512,
        },
        "LOSS": {
            # The margin of the temporal margin loss, which asks the last frame's embedding to be
            # nearer to the previous frame's than to any earlier frame's.
            "MARGIN": 0.5,
            # The weight of the temporal margin loss.
            "MARGIN_WEIGHT": 1.0,
        },
        "DATA": {
            # The tar archive or folder with the training list's frames. By default it is the list's
            # name with .tar if there is such a file, and otherwise the list's folder.
            "TRAIN_PATH": "",
            # The same for the validation list.
            "VAL_PATH": "",
            # The same for the test list.
            "TEST_PATH": "",
            # Each loader process keeps up to this many decoded frames, at one bit a cell.
            "CACHE_FRAMES": 0,
        },
        "AUG": {
            # Each window is rotated about the vertical axis by up to this angle, either way.
            "DEGREES": 180.0,
            # Each frame keeps a random fraction of its occupied voxels, between this value and 1.
            "MIN_KEEP": 0.7,
            # Each frame moves down by up to this many cells.
            "MAX_SHIFT": 5,
        },
        "ONLINE": {
            # A recording, or a folder with recordings at any depth.
            "RECORDINGS_DIR": "recordings",
            # Where pred-v-<recording>.txt goes, under OUTPUT_DIR.
            "PREDICTIONS_DIR": "predictions",
            # For tolerant_acc: how many frames away the matching ground truth may be.
            "TOLERANCE": 3,
            # How many frames of a recording one sample labels. It bounds the loader's memory.
            "STRETCH": 256,
            # How many frames are encoded in one batch. It bounds the device's memory.
            "FRAMES_AT_ONCE": 8,
        },
        "FIGURES": {
            # The number of training sequences of generated figures.
            "NUM_TRAIN": 420,
            # The number of generated validation sequences.
            "NUM_VAL": 120,
            # The number of generated test sequences.
            "NUM_TEST": 360,
            # The number of generated recordings.
            "NUM_RECORDINGS": 2,
        },
    },
}

# These sections of ACTION4D cannot differ between the named data sets under SETS.
_JOB_WIDE_SECTIONS = ("MODEL", "LOSS")


def check_config(cfg: CfgNode) -> Iterator[str]:
    """Check the project's options. slowvid calls this when it loads a config.

    Args:
        cfg: The whole config, with its `ACTION4D` section.

    Yields:
        An error message for each invalid option.
    """

    def full_names(section: str, *names: str) -> list[str]:
        return [f"ACTION4D.{section}.{name}" for name in names]

    options = cfg.ACTION4D
    yield from at_least(cfg, 3, "DATA.NUM_FRAMES")
    yield from at_least(cfg, 1, *full_names("ONLINE", "STRETCH", "FRAMES_AT_ONCE"))
    yield from at_least(cfg, 1, "ACTION4D.MODEL.HIDDEN", *full_names("FIGURES", *options.FIGURES))
    yield from at_least(cfg, 0, *full_names("LOSS", *options.LOSS), "ACTION4D.AUG.MAX_SHIFT")
    yield from at_least(cfg, 0, "ACTION4D.DATA.CACHE_FRAMES", "ACTION4D.ONLINE.TOLERANCE")
    yield from finite(cfg, "ACTION4D.LOSS")
    yield from between(cfg, 0, 180, "ACTION4D.AUG.DEGREES")
    yield from between(cfg, 0, 1, "ACTION4D.AUG.MIN_KEEP")
    grid, channels = options.GRID, options.MODEL.CHANNELS
    if not are_whole(grid, length=3):
        yield f"ACTION4D.GRID is {grid}; write the cells along x, y and height: [61, 61, 85]."
    elif cfg.TRAIN.ENABLE and grid[2] <= options.AUG.MAX_SHIFT:
        yield f"ACTION4D.AUG.MAX_SHIFT would empty frames. Keep it below the height, {grid[2]}."
    if not channels or not are_whole(channels):
        yield f"ACTION4D.MODEL.CHANNELS is {channels}; list a width for each block."
    yield from inside_output_dir(cfg, "ACTION4D.ONLINE.PREDICTIONS_DIR")
    for set_name, overrides in cfg.SETS.items():
        for section in overrides.get("ACTION4D", {}):
            if section in _JOB_WIDE_SECTIONS:
                yield (
                    f"SETS.{set_name} sets ACTION4D.{section}, which is for the whole job. "
                    "Move it out of SETS."
                )
    yield from _check_prediction_folders(cfg)


def _check_prediction_folders(cfg: CfgNode) -> Iterator[str]:
    """Require a predictions folder per test set, since two sets' recordings may share a name."""
    overrides_by_set = {name: dict(flatten(cfg.SETS.get(name, {}))) for name in cfg.TEST.SETS}
    # `cfg` may already have one set's overrides applied. If its TEST.DATASET is that of a set, it
    # says nothing about the sets that name no data set.
    default_dataset = cfg.TEST.DATASET or ""
    for overrides in overrides_by_set.values():
        if overrides.get("TEST.DATASET") == cfg.TEST.DATASET:
            default_dataset = ""

    option = "ACTION4D.ONLINE.PREDICTIONS_DIR"
    set_by_folder: dict[str | None, str] = {}
    for set_name, overrides in overrides_by_set.items():
        dataset_name = overrides.get("TEST.DATASET") or default_dataset
        if "recordings" not in dataset_name.lower():
            continue
        folder = overrides.get(option)
        if folder in set_by_folder:
            yield (
                f"SETS.{set_by_folder[folder]} and SETS.{set_name} would write to one folder. "
                f"Set {option} in each."
            )
        set_by_folder[folder] = set_name
