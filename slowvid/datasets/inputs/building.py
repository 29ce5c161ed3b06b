"""Building the extra inputs that a config lists, and refusing options that they cannot follow."""

import re
import sys

from slowvid.config import CfgNode
from slowvid.config.schema import flatten
from slowvid.datasets.inputs import arrays, audio, motion  # noqa: F401  (These register inputs.)
from slowvid.datasets.inputs.base import INPUT_REGISTRY, ExtraInput
from slowvid.datasets.inputs.reader import InputReader
from slowvid.utils.errors import UserError
from slowvid.utils.plugins import lookup

# The other fields of a batch, and the other inputs and outputs of an exported model.
_TAKEN_NAMES = {
    *("frames", "features", "label", "index", "seeds", "boxes", "origin"),
    *("clips", "slow", "fast", "scores"),
}


def build_inputs(cfg: CfgNode, is_training: bool = False) -> InputReader:
    """Build the inputs of `INPUTS.EXTRA`. Each is named by its class, in snake case."""
    inputs: dict[str, ExtraInput] = {}
    for listed in cfg.INPUTS.EXTRA:
        input_class = lookup(INPUT_REGISTRY, listed, "INPUTS.EXTRA")
        name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", input_class.__name__).lower()
        if name in inputs:
            raise UserError(f"INPUTS.EXTRA lists {name} twice.")
        if name in _TAKEN_NAMES:
            raise UserError(f"A batch already has a field {name}. Rename {input_class.__name__}.")
        inputs[name] = extra = input_class(cfg)
        if not getattr(extra, "shape", None):
            raise UserError(f"{input_class.__name__} needs a `shape`, such as (3,) or (8, 3).")
        if isinstance(extra.suffixes, str):
            raise UserError(f"{input_class.__name__}.suffixes is a list, such as ['.pose.npy'].")
        if is_training and extra.is_spatial:
            _refuse_moving_pictures(cfg, name)
    return InputReader(inputs)


def users_input_options(cfg: CfgNode) -> list[str]:
    """Return the options that the modules of the user's own extra inputs declare."""
    classes = [lookup(INPUT_REGISTRY, listed, "INPUTS.EXTRA") for listed in cfg.INPUTS.EXTRA]
    modules = [sys.modules[input_class.__module__] for input_class in classes]
    declared = [getattr(module, "CONFIG_DEFAULTS", {}) for module in modules]
    return [key for defaults in declared for key, _ in flatten(defaults)]


def _refuse_moving_pictures(cfg: CfgNode, name: str) -> None:
    problem = f"so the input {name} would no longer match the frames"
    if cfg.AUG.ENABLE and cfg.AUG.AA_TYPE:
        raise UserError(f"RandAugment rotates and shifts clips, {problem}. Set AUG.AA_TYPE ''.")
    if cfg.DATA.TRAIN_JITTER_MOTION_SHIFT:
        raise UserError(f"DATA.TRAIN_JITTER_MOTION_SHIFT moves the crop, {problem}. Turn it off.")
