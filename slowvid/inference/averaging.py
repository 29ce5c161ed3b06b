"""`slowvid average`: the mean of several checkpoints' weights, known as a model soup.

Networks fine-tuned from the same weights stay so close that their mean works like their ensemble,
at the cost of one (Wortsman et al., ICML 2022).
"""

import functools
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn.functional import cosine_similarity

from slowvid.checkpoint.files import FACTS, write_checkpoint
from slowvid.checkpoint.finding import find_checkpoint
from slowvid.checkpoint.loading import TARGET_SCALE
from slowvid.checkpoint.metadata import CheckpointMetadata
from slowvid.checkpoint.seen_data import SeenData
from slowvid.checkpoint.thresholds import DECISION_KEYS, with_options
from slowvid.config import fingerprint as keys
from slowvid.config.sources import parse_value, to_yaml
from slowvid.datasets.identity.seen import seen_by
from slowvid.utils.errors import UserError, some_of
from slowvid.utils.outputs import check_outputs, set_aside

# Kernels drawn independently have a cosine near 0.
_LEAST_COSINE = 0.5
# What a model sees of a video. Augmentations, in contrast, may differ among the parts.
_CLIP_KEYS = (
    *("DATA.NUM_FRAMES", "DATA.SAMPLING_RATE", "DATA.TARGET_FPS"),
    *("DATA.TRAIN_CROP_SIZE", "DATA.KEEP_ASPECT"),
)


class Average(NamedTuple):
    #: The checkpoints that went into it.
    sources: list[str]
    #: Whether they had a threshold rule, so that thresholds must be chosen for it too.
    needs_thresholds: bool


def average(sources: Sequence[str], out: str) -> Average:
    """Write the mean to `out`, with the first one's config."""
    check_outputs([out], inputs=sources)
    first, content = _read(sources[0])
    parts, weights = [first], content["model_state"]
    sums = {name: t.double().clone() for name, t in weights.items() if t.is_floating_point()}
    for source in sources[1:]:
        facts, other = _read(source)
        if mismatch := _other_facts(first, facts) or _other_shapes(weights, other["model_state"]):
            raise UserError(f"{facts.path} cannot be averaged with {first.path}: {mismatch}.")
        if rescaled := _other_scales(weights, other["model_state"]):
            raise UserError(
                f"{facts.path} cannot be averaged with {first.path}: they standardise their "
                f"features or targets differently ({some_of(rescaled)}), so their weights are in "
                "different units. Average runs that were trained on the same videos."
            )
        if _typical_cosine(weights, other["model_state"]) < _LEAST_COSINE:
            raise UserError(
                f"{facts.path} is too far from {first.path} for their mean to work. Average runs "
                "that started from the same weights."
            )
        for name, total in sums.items():
            total += other["model_state"][name]
        parts.append(facts)
    means = {name: (total / len(parts)).to(weights[name].dtype) for name, total in sums.items()}
    content["model_state"] = {**weights, **means}
    content["cfg"] = to_yaml(keys.shareable(parse_value(content["cfg"])))
    content |= functools.reduce(SeenData.including, map(seen_by, parts), SeenData()).entries()
    content["cfg"] = with_options(content["cfg"], _decision_options(parts))
    # A threshold that was chosen for one model's scores does not hold for the mean's.
    content["needs_thresholds"] = any(facts.thresholds or facts.needs_thresholds for facts in parts)
    check_outputs([out], inputs=[facts.path for facts in parts])
    with set_aside([out]):
        write_checkpoint(out, content)
    return Average([facts.title for facts in parts], content["needs_thresholds"])


def _read(source: str) -> tuple[CheckpointMetadata, dict[str, Any]]:
    path, content = find_checkpoint(source)
    if not content.keys() >= {"format_version", "model_state", "cfg", "class_names"}:
        raise UserError(f"{path} was not written by slowvid, so its classes cannot be checked.")
    kept = {key: content[key] for key in ("model_state", *FACTS) if key in content}
    return CheckpointMetadata.of(path, content, {}), kept


def _other_facts(first: CheckpointMetadata, other: CheckpointMetadata) -> str:
    if other.class_names != first.class_names:
        return f"its classes are {some_of(other.class_names)}, not {some_of(first.class_names)}"
    shared = (
        *keys.MODEL_KEYS,
        *keys.TASK_KEYS,
        *keys.COLOUR_KEYS,
        *_CLIP_KEYS,
        *first.own_keys,
        *other.own_keys,
    )
    return keys.describe_changes(first.values, keys.select(other.values, shared, keys.FREE_KEYS))


def _decision_options(parts: Sequence[CheckpointMetadata]) -> dict[str, Any]:
    """Return the threshold rule, the positive class and the fixed thresholds that any part has."""
    options: dict[str, Any] = {}
    for facts in parts:
        values = {key: facts.values[key] for key in DECISION_KEYS if facts.values.get(key)}
        if facts.thresholds:  # They were chosen, and are no option.
            del values["MODEL.THRESHOLDS"]
        if conflict := keys.describe_changes(options, values):
            raise UserError(
                f"{facts.path} turns scores into predictions in another way than the checkpoints "
                f"before it: {conflict}. Start that finished run again with their values."
            )
        options |= values
    if "TRAIN.THRESHOLD_BY" in options:
        options["MODEL.THRESHOLDS"] = []
    return options


def _other_scales(first: Mapping[str, Tensor], other: Mapping[str, Tensor]) -> list[str]:
    """Return the tensors that standardise a head's inputs or outputs, if they differ."""
    names = [name for name in first if name.rpartition(".")[2] in TARGET_SCALE]
    for prefix in ("head.", ""):  # Of a head on frozen features, and of a localisation model.
        if {f"{prefix}centre", f"{prefix}scale"} <= first.keys():
            names += [f"{prefix}centre", f"{prefix}scale"]
    # Features that were computed on another device differ by rounding.
    return [
        name for name in names if (first[name] - other[name]).norm() > 0.01 * first[name].norm()
    ]


def _other_shapes(first: Mapping[str, Tensor], other: Mapping[str, Tensor]) -> str:
    one, two = ({(name, value.shape) for name, value in it.items()} for it in (first, other))
    unshared = sorted({name for name, _ in one ^ two})
    return f"they differ in the tensors {some_of(unshared)}" if unshared else ""


def _typical_cosine(first: Mapping[str, Tensor], other: Mapping[str, Tensor]) -> float:
    cosines = [
        cosine_similarity(kernel.flatten().float(), other[name].flatten().float(), dim=0).item()
        for name, kernel in first.items()
        if kernel.dim() > 1 and kernel.any()
    ]
    return statistics.median(cosines or [1.0])
