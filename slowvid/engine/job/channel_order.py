"""Keeping a network's colour channels in order when its weights move to another kind of data set.

Video files give RGB frames, while frame lists and AVA can give BGR frames. So the same values of
`DATA.REVERSE_INPUT_CHANNEL`, `DATA.MEAN` and `DATA.STD` give a network different inputs from each.
"""

import dataclasses

from slowvid.checkpoint.metadata import CheckpointMetadata
from slowvid.config import CfgNode
from slowvid.config.defaults.loader import split_option
from slowvid.config.origins import origin_of
from slowvid.datasets import DATASET_REGISTRY
from slowvid.utils.errors import UserError
from slowvid.utils.plugins import NotRegistered, lookup

_REVERSE = "DATA.REVERSE_INPUT_CHANNEL"


def for_dataset_of(metadata: CheckpointMetadata, cfg: CfgNode, split: str) -> CheckpointMetadata:
    """Return the metadata with its colour options converted for the data set of `split`."""
    values = dict(metadata.values)
    dataset_name = split_option(cfg, split, "DATASET")
    trained_option = _bgr_option(values.get("TRAIN.DATASET", ""))
    new_option = _bgr_option(dataset_name)
    is_own_dataset = dataset_name == values.get(f"{split.upper()}.DATASET")
    if "TRAIN.DATASET" not in values or is_own_dataset or trained_option == new_option:
        return metadata

    frames_were_bgr = bool(values.get(trained_option))
    network_takes_bgr = frames_were_bgr != bool(values.get(_REVERSE))
    # Such a data set reads BGR frames whenever the channels are reversed, which cancels out.
    if network_takes_bgr and new_option == _REVERSE and origin_of(cfg, _REVERSE) == "default":
        raise UserError(
            f"{metadata.title} was trained on BGR input, but the data set {dataset_name} always "
            f"gives a network RGB input. To use the weights with RGB input, set {_REVERSE} False."
        )
    if frames_were_bgr:
        values |= {key: values[key][::-1] for key in ("DATA.MEAN", "DATA.STD")}
    values |= {_REVERSE: network_takes_bgr, "AVA.BGR": False}
    return dataclasses.replace(metadata, values=values)


def _bgr_option(dataset_name: str) -> str:
    """Return the config option with which a data set reads BGR frames, or "" if it has none."""
    try:
        return getattr(lookup(DATASET_REGISTRY, dataset_name, "DATASET"), "bgr_option", "")
    except NotRegistered:
        return ""
