"""`slowvid average`: the mean of several checkpoints' weights, known as a model soup.

Networks fine-tuned from the same weights stay so close that their mean works like their ensemble,
at the cost of one (Wortsman et al., ICML 2022).
"""

import logging
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor
from torch.nn.functional import cosine_similarity

from slowvid.checkpoint.files import FACTS, write_checkpoint
from slowvid.engine.comparison import MODEL_KEYS, describe_differences
from slowvid.inference.trained import find_checkpoint
from slowvid.utils.errors import UserError, some_of
from slowvid.utils.files import pathmgr

logger = logging.getLogger(__name__)

_INPUT_KEYS = ("DATA.MEAN", "DATA.STD", "DATA.REVERSE_INPUT_CHANNEL")
# Kernels drawn independently have a cosine near 0.
_LEAST_COSINE = 0.5


def average(sources: Sequence[str], out: str) -> list[str]:
    """Write the mean to `out`, with the first one's facts. Return the files that went into it."""
    if pathmgr.exists(out):
        raise UserError(f"{out} exists already. Remove it, or give --out another name.")
    first_path, first = _read(sources[0])
    paths, weights = [first_path], first["model_state"]
    sums = {name: t.double().clone() for name, t in weights.items() if t.is_floating_point()}
    for source in sources[1:]:
        path, content = _read(source)
        if mismatch := _mismatch(first, content):
            raise UserError(f"{path} cannot be averaged with {first_path}: {mismatch}.")
        if _typical_cosine(weights, content["model_state"]) < _LEAST_COSINE:
            logger.warning(
                f"{path} is far from {first_path}. Unless they started from the same weights, "
                "their mean is useless. Validate it before you use it."
            )
        for name, total in sums.items():
            total += content["model_state"][name]
        paths.append(path)
    means = {name: (total / len(paths)).to(weights[name].dtype) for name, total in sums.items()}
    write_checkpoint(out, {**first, "model_state": {**weights, **means}})
    return paths


def _read(source: str) -> tuple[str, dict[str, Any]]:
    path, content = find_checkpoint(source)
    if not content.keys() >= {"format_version", "model_state", "cfg", "class_names"}:
        raise UserError(f"{path} was not written by slowvid, so its classes cannot be checked.")
    return path, {key: content[key] for key in ("model_state", *FACTS) if key in content}


def _mismatch(first: Mapping[str, Any], other: Mapping[str, Any]) -> str:
    if other["class_names"] != first["class_names"]:
        theirs, ours = (some_of(map(str, it["class_names"])) for it in (other, first))
        return f"its classes are {theirs}, not {ours}"
    if changed := describe_differences(first["cfg"], other["cfg"], (*MODEL_KEYS, *_INPUT_KEYS)):
        return changed
    one, two = ({(k, v.shape) for k, v in it["model_state"].items()} for it in (first, other))
    unshared = sorted({name for name, _ in one ^ two})
    return f"they differ in the tensors {some_of(unshared)}" if unshared else ""


def _typical_cosine(first: Mapping[str, Tensor], other: Mapping[str, Tensor]) -> float:
    cosines = [
        cosine_similarity(kernel.flatten().float(), other[name].flatten().float(), dim=0).item()
        for name, kernel in first.items()
        if kernel.dim() > 1 and kernel.any()
    ]
    return statistics.median(cosines or [1.0])
