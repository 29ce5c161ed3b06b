"""`slowvid average`: the mean of several checkpoints' weights, known as a model soup.

Networks fine-tuned from the same weights stay so close that their mean works like their ensemble,
at the cost of one network (Wortsman et al., ICML 2022).
"""

import os
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn.functional import cosine_similarity

from slowvid.checkpoint.files import METADATA_ENTRIES, write_checkpoint
from slowvid.checkpoint.finding import find_checkpoint
from slowvid.checkpoint.loading import TARGET_SCALE
from slowvid.checkpoint.metadata import CheckpointMetadata
from slowvid.checkpoint.seen_data import SeenData
from slowvid.checkpoint.thresholds import DECISION_KEYS, with_options
from slowvid.config import fingerprint
from slowvid.config.sources import parse_value, to_yaml
from slowvid.datasets.catalog.splitting import saved_splits_of
from slowvid.datasets.identity.seen import seen_by
from slowvid.utils.errors import UserError, some_of
from slowvid.utils.files import absolute, is_local
from slowvid.utils.outputs import check_outputs, set_aside

# The weights of independently initialised networks have a cosine similarity near 0.
_MIN_COSINE = 0.5
# The options that decide a model's input. Augmentations, in contrast, may differ among the runs.
_CLIP_KEYS = (
    *("DATA.NUM_FRAMES", "DATA.SAMPLING_RATE", "DATA.TARGET_FPS"),
    *("DATA.TRAIN_CROP_SIZE", "DATA.KEEP_ASPECT", "DATA.WHOLE_PICTURE", "DATA.BRIGHTEN"),
)


class AverageResult(NamedTuple):
    """What `average` has written."""

    #: The checkpoints that were averaged.
    sources: list[str]
    #: Whether any had a threshold rule, so that thresholds must be chosen for the mean too.
    needs_thresholds: bool


def average(sources: Sequence[str], out: str) -> AverageResult:
    """Write the mean of checkpoints to `out`, with the first checkpoint's config.

    Each source is a checkpoint file or a run's folder. Integer tensors come from the first.
    """
    check_outputs([out], inputs=sources)
    first, content = _read(sources[0])
    all_metadata, weights = [first], content["model_state"]
    sums = {
        name: tensor.double().clone()
        for name, tensor in weights.items()
        if tensor.is_floating_point()
    }
    for source in sources[1:]:
        metadata, other_content = _read(source)
        other_weights = other_content["model_state"]
        _check_compatible(first, weights, metadata, other_weights)
        for name, total in sums.items():
            total += other_weights[name]
        all_metadata.append(metadata)
    means = {name: (total / len(sources)).to(weights[name].dtype) for name, total in sums.items()}
    content["model_state"] = {**weights, **means}
    content["cfg"] = to_yaml(fingerprint.shareable(parse_value(content["cfg"])))
    content["cfg"] = with_options(content["cfg"], _decision_options(all_metadata))
    # The mean has seen every video that any of the runs has seen.
    seen = SeenData()
    for metadata in all_metadata:
        seen = seen.including(seen_by(metadata))
    content |= seen.entries()
    split_run = _run_with_shared_split(all_metadata)
    if split_run and is_local(split_run) and is_local(out):
        # A relative path survives a move of the whole project, and names no home folder.
        content["split_run"] = os.path.relpath(split_run, os.path.dirname(absolute(out)))
    # A threshold that was chosen for one model's scores does not hold for the mean's.
    content["needs_thresholds"] = any(
        metadata.thresholds or metadata.needs_thresholds for metadata in all_metadata
    )
    # Only now is it known which file of a run's folder was read.
    check_outputs([out], inputs=[metadata.path for metadata in all_metadata])
    with set_aside([out]):
        write_checkpoint(out, content)
    titles = [metadata.title for metadata in all_metadata]
    return AverageResult(titles, content["needs_thresholds"])


def _run_with_shared_split(all_metadata: Sequence[CheckpointMetadata]) -> str:
    """Return the first checkpoint's run if all runs have saved the same split, or else ""."""
    runs = [metadata.split_run or metadata.run for metadata in all_metadata]
    first, *others = [saved_splits_of(run) for run in runs]
    return runs[0] if first and all(splits == first for splits in others) else ""


def _check_compatible(
    first: CheckpointMetadata,
    first_weights: Mapping[str, Tensor],
    other: CheckpointMetadata,
    other_weights: Mapping[str, Tensor],
) -> None:
    """Raise an error if the mean of two checkpoints would not be a working model."""
    mismatch = _config_mismatch(first, other) or _shape_mismatch(first_weights, other_weights)
    if mismatch:
        raise UserError(f"{other.path} cannot be averaged with {first.path}: {mismatch}.")
    if rescaled := _scale_mismatches(first_weights, other_weights):
        raise UserError(
            f"{other.path} cannot be averaged with {first.path}: they standardise their "
            f"features or targets differently ({some_of(rescaled)}), so their weights are in "
            "different units. Average runs that were trained on the same videos."
        )
    if _median_cosine(first_weights, other_weights) < _MIN_COSINE:
        raise UserError(
            f"{other.path} is too far from {first.path} for their mean to work. Average runs "
            "that started from the same weights."
        )


def _read(source: str) -> tuple[CheckpointMetadata, dict[str, Any]]:
    """Read a checkpoint, without the optimizer state and all else that only a resume needs."""
    path, content = find_checkpoint(source)
    if not content.keys() >= {"format_version", "model_state", "cfg", "class_names"}:
        raise UserError(f"{path} was not written by slowvid, so its classes cannot be checked.")
    kept = {key: content[key] for key in ("model_state", *METADATA_ENTRIES) if key in content}
    return CheckpointMetadata.of(path, content, {}), kept


def _config_mismatch(first: CheckpointMetadata, other: CheckpointMetadata) -> str:
    """Describe how two checkpoints' classes or model options differ, if they do."""
    if other.class_names != first.class_names:
        return f"its classes are {some_of(other.class_names)}, not {some_of(first.class_names)}"
    must_agree = (
        *fingerprint.MODEL_KEYS,
        *fingerprint.TASK_KEYS,
        *fingerprint.COLOUR_KEYS,
        *_CLIP_KEYS,
        *first.own_keys,
        *other.own_keys,
    )
    other_values = fingerprint.select(other.values, must_agree, fingerprint.FREE_KEYS)
    return fingerprint.describe_changes(first.values, other_values)


def _decision_options(all_metadata: Sequence[CheckpointMetadata]) -> dict[str, Any]:
    """Return the threshold rule, the positive class and the fixed thresholds that any run has."""
    options: dict[str, Any] = {}
    for metadata in all_metadata:
        values = {key: metadata.values[key] for key in DECISION_KEYS if metadata.values.get(key)}
        if metadata.thresholds:  # These were chosen on validation, and not set by the user.
            del values["MODEL.THRESHOLDS"]
        if conflict := fingerprint.describe_changes(options, values):
            raise UserError(
                f"{metadata.path} turns scores into predictions in another way than the "
                f"checkpoints before it: {conflict}. Start that finished run again with their "
                "values."
            )
        options |= values
    if "TRAIN.THRESHOLD_BY" in options:
        options["MODEL.THRESHOLDS"] = []
    return options


def _scale_mismatches(first: Mapping[str, Tensor], other: Mapping[str, Tensor]) -> list[str]:
    """Return the tensors that standardise a head's inputs or outputs, if they differ."""
    names = [name for name in first if name.rpartition(".")[2] in TARGET_SCALE]
    names += [name for name in first if name.endswith(("standardise.centre", "standardise.scale"))]
    for prefix in ("head.", ""):  # Of a head on frozen features, and of a localisation model.
        if {f"{prefix}centre", f"{prefix}scale"} <= first.keys():
            names += [f"{prefix}centre", f"{prefix}scale"]
    # Features that were computed on another device differ by rounding.
    return [
        name for name in names if (first[name] - other[name]).norm() > 0.01 * first[name].norm()
    ]


def _shape_mismatch(first: Mapping[str, Tensor], other: Mapping[str, Tensor]) -> str:
    """Name the tensors that one checkpoint lacks or that differ in shape, if there are any."""
    first_shapes = {(name, tensor.shape) for name, tensor in first.items()}
    other_shapes = {(name, tensor.shape) for name, tensor in other.items()}
    unshared = sorted({name for name, _ in first_shapes ^ other_shapes})
    return f"they differ in the tensors {some_of(unshared)}" if unshared else ""


def _median_cosine(first: Mapping[str, Tensor], other: Mapping[str, Tensor]) -> float:
    """Return the median cosine similarity of the weight matrices and convolution kernels."""
    cosines = [
        cosine_similarity(kernel.flatten().float(), other[name].flatten().float(), dim=0).item()
        for name, kernel in first.items()
        if kernel.dim() > 1 and kernel.any()
    ]
    return statistics.median(cosines or [1.0])
