"""The project's config keys, and the rules between them."""

from collections.abc import Iterator
from typing import Any

from slowvid.config import CfgNode, are_whole, flatten, get_key
from slowvid.config.rules import at_least, between, finite, inside_output_dir

CONFIG_DEFAULTS: dict[str, Any] = {
    "ACTION4D": {
        # Cells along x, y and height.
        "GRID": [61, 61, 85],
        # The width of each block, and of the LSTM.
        "MODEL": {"CHANNELS": [64, 128, 256, 256], "HIDDEN": 512},
        # The margin of the loss that keeps the last step nearest the one before, and its weight.
        "LOSS": {"MARGIN": 0.5, "MARGIN_WEIGHT": 1.0},
        "DATA": {
            # The tar archive or folder with a list's frames. By default it is the list's name with
            # .tar if there is such a file, and otherwise the list's folder.
            "TRAIN_PATH": "",
            "VAL_PATH": "",
            "TEST_PATH": "",
            # Each loader process keeps up to this many decoded frames, at one bit a cell.
            "CACHE_FRAMES": 0,
        },
        "AUG": {
            # Each window turns by up to this much, either way.
            "DEGREES": 180.0,
            # Each frame keeps a share of its voxels from this to 1.
            "MIN_KEEP": 0.7,
            # Each frame moves down by up to this many cells.
            "MAX_SHIFT": 5,
        },
        "ONLINE": {
            # A recording, or a folder with recordings at any depth.
            "RECORDINGS_DIR": "recordings",
            # Where pred-v-<recording>.txt goes, under OUTPUT_DIR.
            "PREDICTIONS_DIR": "predictions",
            # How many frames away the truth may be, for tolerant_acc.
            "TOLERANCE": 3,
            # The predictions in one sample, which bounds the loader's memory.
            "STRETCH": 256,
            # The frames encoded together, which bounds the device's.
            "FRAMES_AT_ONCE": 8,
        },
        # How many sequences and recordings of generated figures to make.
        "FIGURES": {"NUM_TRAIN": 420, "NUM_VAL": 120, "NUM_TEST": 360, "NUM_RECORDINGS": 2},
    },
}

_SECTIONS_OF_THE_JOB = ("MODEL", "LOSS")
_FOR_CLIPS_ONLY = (
    "DATA.CLASS_FILE",
    "DATA.PATH_PREFIX",
    "DATA.SKIP_MISSING",
    "MODEL.ACT_CHECKPOINT",
    "MODEL.DETACH_FINAL_FC",
    "TRAIN.VISUAL_PERIOD",
    "VAL.NUM_VISUALS",
    "TEST.SAVE_RESULTS_PATH",
)


def check_config(cfg: CfgNode) -> Iterator[str]:
    def keys(section: str, *names: str) -> list[str]:
        return [f"ACTION4D.{section}.{name}" for name in names]

    own = cfg.ACTION4D
    yield from at_least(cfg, 3, "DATA.NUM_FRAMES")
    yield from at_least(cfg, 1, *keys("ONLINE", "STRETCH", "FRAMES_AT_ONCE"))
    yield from at_least(cfg, 1, "ACTION4D.MODEL.HIDDEN", *keys("FIGURES", *own.FIGURES))
    yield from at_least(cfg, 0, *keys("LOSS", *own.LOSS), "ACTION4D.AUG.MAX_SHIFT")
    yield from at_least(cfg, 0, "ACTION4D.DATA.CACHE_FRAMES", "ACTION4D.ONLINE.TOLERANCE")
    yield from finite(cfg, "ACTION4D.LOSS")
    yield from between(cfg, 0, 180, "ACTION4D.AUG.DEGREES")
    yield from between(cfg, 0, 1, "ACTION4D.AUG.MIN_KEEP")
    if not are_whole(own.GRID, length=3):
        yield f"ACTION4D.GRID is {own.GRID}; write the cells along x, y and height: [61, 61, 85]."
    elif cfg.TRAIN.ENABLE and own.GRID[2] <= own.AUG.MAX_SHIFT:
        yield f"ACTION4D.AUG.MAX_SHIFT would empty frames. Keep it below the height, {own.GRID[2]}."
    if not (own.MODEL.CHANNELS and are_whole(own.MODEL.CHANNELS)):
        yield f"ACTION4D.MODEL.CHANNELS is {own.MODEL.CHANNELS}; list a width for each block."
    yield from inside_output_dir(cfg, "ACTION4D.ONLINE.PREDICTIONS_DIR")
    for key in _FOR_CLIPS_ONLY:
        if get_key(cfg, key):
            yield f"{key} does not apply to Action4D. Leave it unset."
    for name, block in cfg.SETS.items():
        for section in block.get("ACTION4D", {}):
            if section in _SECTIONS_OF_THE_JOB:
                yield f"SETS.{name} sets ACTION4D.{section}, which is for the whole job. Move it."
    yield from _check_prediction_folders(cfg)


def _check_prediction_folders(cfg: CfgNode) -> Iterator[str]:
    """Recordings of two sets may share a name. `cfg` may have one set's keys applied already."""
    blocks = {name: dict(flatten(cfg.SETS.get(name, {}))) for name in cfg.TEST.SETS}
    kinds = {name: block.get("TEST.DATASET") for name, block in blocks.items()}
    shared = "" if cfg.TEST.DATASET in kinds.values() else cfg.TEST.DATASET or ""
    key = "ACTION4D.ONLINE.PREDICTIONS_DIR"
    writers: dict[str | None, str] = {}
    for name, block in blocks.items():
        if "recordings" in (kinds[name] or shared).lower():
            if block.get(key) in writers:
                other = writers[block.get(key)]
                yield f"SETS.{other} and SETS.{name} would write to one folder. Set {key} in each."
            writers[block.get(key)] = name
