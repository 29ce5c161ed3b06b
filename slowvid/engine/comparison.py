"""Which differences between two configs matter: between machines, and across a resume."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from slowvid.config import CfgNode, dump_config
from slowvid.config.schema import flatten
from slowvid.utils import distributed as du
from slowvid.utils.errors import UserError, some_of

logger = logging.getLogger(__name__)

MODEL_KEYS = ("MODEL", "RESNET", "SLOWFAST", "NONLOCAL", "X3D", "MVIT", "DETECTION")
# A change to one of these makes the saved weights, optimizers or place in the data meaningless.
_FIXED_KEYS = (
    *MODEL_KEYS,
    "TASK_NAME",
    "RNG_SEED",
    "TRAIN.WORKFLOW",
    "TRAIN.MAX_SAMPLES",
    "SOLVER.OPTIMIZING_METHOD",
)
# They change nothing about a network's function at evaluation.
_FREE_KEYS = ("MODEL.ACT_CHECKPOINT", "MODEL.DROPOUT_RATE", "MODEL.FP16_ALLREDUCE")
_OF_THE_MACHINE = ("SHARD_ID", "INIT_METHOD", "NUM_WORKERS", "PIN_MEMORY", "PREFETCH_FACTOR")
_PLACES = {"PATH", "DIR", "FILE", "LIST"}  # Words in the keys that say where something lies.
_PLUGINS = ("PROJECTS", "METRICS", "HOOKS")


def differences(old_yaml: str, new_yaml: str) -> dict[str, tuple[Any, Any]]:
    """Return (old, new) by key. Where files lie, and how they are loaded, is left out."""
    old, new = (_portable(yaml.safe_load(text)) for text in (old_yaml, new_yaml))
    return {key: (old[key], new[key]) for key in new if key in old and old[key] != new[key]}


def check_same_on_all_ranks(cfg: CfgNode) -> None:
    configs = du.all_gather_unaligned(dump_config(cfg))
    for rank, config in enumerate(configs):
        if config != configs[0] and (found := differences(configs[0], config)):
            shard = rank // du.get_local_size()
            details = some_of(
                f"{key} is {ours!r}, not {first!r}" for key, (first, ours) in found.items()
            )
            raise UserError(f"Shard {shard} has another config than shard 0: {details}.")


def check_resumable(path: str, saved_yaml: str, cfg: CfgNode, task_keys: Sequence[str]) -> None:
    """Refuse a change that makes the resume meaningless, and mention any other."""
    changes = differences(saved_yaml, dump_config(cfg))
    if refused := _describe(changes, [*_FIXED_KEYS, *task_keys]):
        raise cannot_resume(path, refused)
    if changes:
        logger.warning(f"The config differs from the checkpoint's: {_describe(changes)}.")


def warn_of_other_model(path: str, saved_yaml: str, cfg: CfgNode) -> None:
    """Some keys change what a network computes without changing the shape of any weight."""
    if changed := describe_differences(saved_yaml, dump_config(cfg), MODEL_KEYS):
        logger.warning(f"{path} was trained with another model config: {changed}.")


def describe_differences(old_yaml: str, new_yaml: str, under: Sequence[str]) -> str:
    """Say what has changed under these keys or sections, if anything has."""
    return _describe(differences(old_yaml, new_yaml), under)


def cannot_resume(path: str, reason: str) -> UserError:
    return UserError(
        f"Cannot resume from {path}: {reason}. Undo that, or start a new run in another "
        "OUTPUT_DIR; TRAIN.CHECKPOINT_FILE_PATH can give it these weights."
    )


def _describe(changes: Mapping[str, tuple[Any, Any]], under: Sequence[str] | None = None) -> str:
    prefixes = tuple(f"{key}." for key in under or ())
    return some_of(
        f"{key} was {str(old)[:80]} and is {str(new)[:80]}"
        for key, (old, new) in changes.items()
        if under is None or (f"{key}.".startswith(prefixes) and key not in _FREE_KEYS)
    )


def _portable(tree: Mapping[str, Any]) -> dict[str, Any]:
    values = {}
    for key, value in flatten(tree):
        leaf = key.rpartition(".")[2]
        if leaf in _PLUGINS:
            values[key] = [name.rpartition("/")[2] for name in value]
        elif leaf not in _OF_THE_MACHINE and _PLACES.isdisjoint(leaf.split("_")):
            values[key] = value
    return values
