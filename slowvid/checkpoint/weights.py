"""Reading a checkpoint's state dict, and loading it for inference or for fine-tuning."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn

from slowvid.checkpoint.files import read_checkpoint
from slowvid.checkpoint.layouts import IMAGENET, imagenet_keys, layout_of, published_layout
from slowvid.checkpoint.loading import TARGET_SCALE, classifier_of, load_fitting, load_strict
from slowvid.checkpoint.metadata import CheckpointMetadata
from slowvid.checkpoint.partial import require_whole_backbone
from slowvid.checkpoint.shapes import WITH_TAPS, Adaptation
from slowvid.checkpoint.store import CheckpointStore
from slowvid.config import CfgNode
from slowvid.config.defaults.debugging import stored_debugging_mode
from slowvid.config.defaults.models import class_names
from slowvid.utils.errors import UserError, some_of

__all__ = ["load_strict", "read_weights"]

logger = logging.getLogger(__name__)

# Where training scripts keep the state dict.
_STATE_KEYS = ("model_state", "state_dict", "model_state_dict", "model")
# A checkpoint that fills a smaller fraction of the model's parameters is taken for a mistake.
_LEAST_SHARE = 0.5
# The tensors of slowvid's heads that have a row for each class or target.
_BY_CLASS = tuple(
    f"head.{name}" for name in ("projection.weight", "projection.bias", *TARGET_SCALE)
)


def read_weights(path: str, clear_patterns: Sequence[str] = ()) -> dict[str, Tensor]:
    """Read the state dict in a checkpoint file, without running any code from the file.

    Args:
        path: A path, a URL or a Hugging Face name.
        clear_patterns: Strings to remove from each tensor's name, where they first occur.

    Returns:
        The tensors by name, on the CPU, without the prefixes of DDP and `torch.compile`.
    """
    return weights_in(read_checkpoint(path), clear_patterns)


def weights_in(content: Mapping[str, Any], clear_patterns: Sequence[str] = ()) -> dict[str, Tensor]:
    """Find the state dict in a checkpoint that is already in memory.

    Args:
        content: A bare state dict, or a dict that has one under `model_state`, `state_dict`,
            `model_state_dict` or `model`.
        clear_patterns: Strings to remove from each tensor's name, where they first occur.

    Returns:
        The tensors by name, without the prefixes of DDP and `torch.compile`.
    """
    state = content
    for key in _STATE_KEYS:
        if isinstance(content.get(key), Mapping):
            state = content[key]
            break
    weights = {}
    for name, value in state.items():
        if isinstance(value, Tensor):
            name = str(name).replace("_orig_mod.", "").removeprefix("module.")
            for pattern in clear_patterns:
                name = name.replace(pattern, "", 1)
            weights[name] = value
    return weights


class Weights(NamedTuple):
    """A checkpoint's state dict, with what the checkpoint records about it."""

    tensors: dict[str, Tensor]
    metadata: CheckpointMetadata

    @classmethod
    def of(cls, path: str, content: Mapping[str, Any], clear: Sequence[str] = ()) -> "Weights":
        tensors = weights_in(content, clear)
        metadata = CheckpointMetadata.of(path, content, tensors)
        if mode := stored_debugging_mode(metadata.values):
            logger.warning(f"{path} is of a debugging run ({mode}), and not a trained model.")
        return cls(tensors, metadata)


def load_trained_weights(module: nn.Module, weights: Weights, class_names: Sequence[Any]) -> None:
    """Load every tensor, with the classifier's rows in the order of `class_names`."""
    tensors, metadata = weights
    names = [str(name) for name in class_names]
    if _classes_differ(metadata.class_names, names):
        if sorted(names) != sorted(metadata.class_names):
            raise UserError(
                f"{metadata.title} has the classes {some_of(metadata.class_names)}, not "
                f"{some_of(names)}. Leave out MODEL.CLASS_NAMES and DATA.CLASS_FILE, or give the "
                "weights' own names in them."
            )
        tensors = tensors | _rows_by_name(_tensors_by_class(weights), metadata.class_names, names)
    load_strict(module, tensors, metadata.path)


def _tensors_by_class(weights: Weights) -> dict[str, Tensor]:
    """Return all tensors that have a row for each class, if the model is known to have no more."""
    tensors, metadata = weights
    if "head.projection.weight" not in tensors:
        listed = "its classes"
        if metadata.values.get("DATA.TARGET_COLUMNS"):
            listed = "DATA.TARGET_COLUMNS"
        raise UserError(
            f"The outputs of {metadata.title} cannot be reordered, as its model does not end in a "
            f"linear `head.projection`. List {listed} in its own order: "
            f"{some_of(metadata.class_names)}."
        )
    return {name: value for name, value in tensors.items() if name in _BY_CLASS}


def initial_weights(cfg: CfgNode) -> Weights | None:
    """Return the weights that the config starts a training run from, if any."""
    found = _initial_checkpoint(cfg)
    return Weights.of(*found, cfg.TRAIN.CHECKPOINT_CLEAR_NAME_PATTERN) if found else None


def load_initial_weights(module: nn.Module, start: Weights, cfg: CfgNode) -> None:
    """Load the pre-trained tensors that fit or can be adapted, and log what was loaded."""
    weights, path = dict(start.tensors), start.metadata.title
    old_classes = start.metadata.class_names
    new_classes = class_names(cfg)
    if _classes_differ(old_classes, new_classes):
        # The classifier is re-initialised, unless the checkpoint has a row for every new class.
        by_class = {}
        for name in classifier_of(module):
            if name in weights and weights[name].shape[:1] == (len(old_classes),):
                by_class[name] = weights.pop(name)
        if set(new_classes) <= set(old_classes):
            weights |= _rows_by_name(by_class, old_classes, new_classes)
    adaptation = Adaptation(
        inflate_single_frames=cfg.TRAIN.CHECKPOINT_INFLATE,
        stem_taps=cfg.TRAIN.CHECKPOINT_STEM_TAPS,
        image_mvit=cfg.TRAIN.CHECKPOINT_IN_INIT,
        has_laterals=hasattr(module, "s1_fuse"),
    )
    report = load_fitting(module, weights, adaptation)
    if report.share < _LEAST_SHARE:
        if start.metadata.values.get("MODEL.TUNING") == "lora" and cfg.MODEL.TUNING != "lora":
            raise UserError(
                f"{path} holds LoRA adapters and a head, for which a model with MODEL.TUNING "
                f"{cfg.MODEL.TUNING} has no place. To train the adapters further, use "
                "configs/finetune/lora.yaml. To start from the backbone without the adapters, "
                "leave out TRAIN.CHECKPOINT_FILE_PATH."
            )
        raise UserError(
            f"{path} barely matches the configured model.{report.describe()}\n{_advice(weights)}"
        )
    if adaptation.stem_taps and WITH_TAPS not in report.loaded.values():
        raise UserError(
            f"TRAIN.CHECKPOINT_STEM_TAPS needs a 2-D stem in {path}, and a model whose stem spans "
            f"{len(adaptation.stem_taps)} frames or more, as MODEL.ARCH i3d does. Set it to []."
        )
    require_whole_backbone(report, weights, path, cfg)
    level = logging.INFO if report.is_whole else logging.WARNING
    logger.log(level, f"Starting from the weights in {path}.{report.describe()}")
    if cfg.RESNET.STRIDE_1X1 and published_layout(weights) is IMAGENET:
        logger.warning(f"{path} is {IMAGENET.title}, which expects RESNET.STRIDE_1X1 False.")


def _classes_differ(old: Sequence[str], new: Sequence[str]) -> bool:
    """Tell whether `new` has other classes than the checkpoint's `old`, or another order."""
    if not new or list(old) == list(new):
        return False
    # If the checkpoint's classes are only "0", "1" and so on, new names label the same outputs.
    old_are_indices = list(old) == [str(index) for index in range(len(old))]
    is_only_naming = old_are_indices and set(old) != set(new)
    return not is_only_naming


def _rows_by_name(
    tensors: Mapping[str, Tensor], old: Sequence[str], new: Sequence[str]
) -> dict[str, Tensor]:
    """From tensors with a row for each `old` class, select the rows of the `new` classes."""
    row_of = {name: row for row, name in enumerate(old)}
    return {key: tensor[[row_of[name] for name in new]] for key, tensor in tensors.items()}


def _initial_checkpoint(cfg: CfgNode) -> tuple[str, dict[str, Any]] | None:
    """Return the named checkpoint or, for `TASK ssl_eval`, the pre-training run's checkpoint."""
    if path := cfg.TRAIN.CHECKPOINT_FILE_PATH:
        return path, read_checkpoint(path)
    if "ssl_eval" not in cfg.TASK:
        return None
    folders = [folder for folder in (cfg.OUTPUT_DIR, cfg.TRAIN.PRETRAINING_DIR) if folder]
    for folder in folders:
        store = CheckpointStore(folder, "ssl")
        if found := store.to_score():
            return found
    raise UserError(
        f"TASK {cfg.TASK} evaluates pre-trained weights, but {store.folder} has none of TASK ssl. "
        "Name them with TRAIN.CHECKPOINT_FILE_PATH or, to start from random ones, set TASK ''."
    )


def _advice(weights: Mapping[str, Tensor]) -> str:
    """Return what to tell a user whose checkpoint barely matches the model."""
    if not weights:
        return f"It has no tensors, neither at its top nor under {', '.join(_STATE_KEYS)}."
    if layout_of(weights) is IMAGENET:
        return f"It is {IMAGENET.title}. It fits a ResNet with {imagenet_keys(weights)}."
    return (
        "Configure the model that it was trained as. If its names have a prefix, list that in "
        "TRAIN.CHECKPOINT_CLEAR_NAME_PATTERN; for a 2-D model, set TRAIN.CHECKPOINT_INFLATE True."
    )
