"""Keys for starting or testing from a weights file. docs/weights.md describes the formats."""

from collections.abc import Iterator
from typing import Any

from yacs.config import CfgNode

CONFIG_DEFAULTS: dict[str, Any] = {
    "TRAIN": {
        # Weights to start from, at step 0: a path, a URL or a Hugging Face name.
        # The run resumes only with the same weights named here.
        "CHECKPOINT_FILE_PATH": "",
        # Texts to delete, once each, from every name in that file.
        "CHECKPOINT_CLEAR_NAME_PATTERN": [],
        # 2-D kernels are always inflated. This inflates 3-D kernels of one frame too.
        "CHECKPOINT_INFLATE": False,
        # Multiples of the stem's 2-D kernel for neighbouring frames, in place of their mean.
        # [-1, 1, 0] makes the stem see the change since the frame before.
        "CHECKPOINT_STEM_TAPS": [],
        # The file is an image MViT, whose kernels are repeated in time without dividing.
        "CHECKPOINT_IN_INIT": False,
    },
    # By default the best checkpoint in OUTPUT_DIR is tested, or without one the newest.
    "TEST": {"CHECKPOINT_FILE_PATH": "", "CHECKPOINT_CLEAR_NAME_PATTERN": []},
}


def check_config(cfg: CfgNode) -> Iterator[str]:
    taps = cfg.TRAIN.CHECKPOINT_STEM_TAPS
    if taps and not (len(taps) % 2 and all(type(tap) in (int, float) for tap in taps)):
        yield (
            f"TRAIN.CHECKPOINT_STEM_TAPS is {taps}; it must be an odd count of numbers, "
            "centred on the present frame, as in [-1, 1, 0]."
        )
    for section in ("TRAIN", "TEST"):
        patterns = cfg[section].CHECKPOINT_CLEAR_NAME_PATTERN
        if not all(isinstance(pattern, str) for pattern in patterns):
            yield (
                f"{section}.CHECKPOINT_CLEAR_NAME_PATTERN is {patterns}; "
                'it must list texts, as in ["backbone."].'
            )
