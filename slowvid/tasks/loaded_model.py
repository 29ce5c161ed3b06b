"""From what a user names to a network with its weights, its config and its task."""

import logging
import os
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from torch import Tensor, nn

from slowvid.checkpoint.finding import find_checkpoint
from slowvid.checkpoint.metadata import CheckpointMetadata
from slowvid.checkpoint.weights import Weights, load_trained_weights
from slowvid.config import CfgNode, default_config, load_config, with_classes, with_keys
from slowvid.config.defaults.loader import split_option
from slowvid.config.defaults.models import class_names
from slowvid.config.defaults.weights import is_used_as_published
from slowvid.config.fingerprint import config_values, fingerprint
from slowvid.config.loading import stored_config
from slowvid.config.origins import CONFIG_FILE, TEST_CONFIG_FILE
from slowvid.config.sources import override_settings
from slowvid.config.watching import with_read_tracking
from slowvid.datasets import ClipPipeline, VideoDataset
from slowvid.datasets.base import dataset_class
from slowvid.datasets.catalog.classes import numbers_as_names, read_class_file, resolve_classes
from slowvid.datasets.sampling.view_rule import ViewRule
from slowvid.models.pretrained.source import is_published
from slowvid.models.spec import with_model_input
from slowvid.tasks.base import Task, build_task, thresholds_of
from slowvid.tasks.frames_only import Mismatch, find_mismatch
from slowvid.tasks.probabilities import checked_scores
from slowvid.tasks.shaping import shaping_keys
from slowvid.utils.errors import UserError
from slowvid.utils.files import is_file, is_folder, read_text
from slowvid.utils.plugins import NotRegistered

logger = logging.getLogger(__name__)

Quantity = Literal["scores", "features"]


class LoadedModel(NamedTuple):
    facts: CheckpointMetadata
    cfg: CfgNode
    task: Task
    #: On the CPU, in eval mode.
    net: nn.Module
    #: That of its test set.
    pipeline: ClipPipeline
    #: The values of the keys that shape the network and its input.
    fingerprint: dict[str, Any]
    #: Why a video alone would not be scored as in the test, if it would not.
    mismatch: Mismatch | None = None

    @property
    def path(self) -> str:
        return self.facts.path

    @property
    def views(self) -> ViewRule:
        return self.pipeline.views

    @property
    def title(self) -> str:
        return self.facts.title

    @property
    def class_names(self) -> list[str]:
        return class_names(self.cfg)

    @property
    def thresholds(self) -> tuple[float, ...]:
        """By label, if it has any."""
        return thresholds_of(self.task)

    def of_rgb(self, quantity: Quantity, clips: Tensor) -> Tensor:
        """Return a row for each RGB clip, whatever order of colours the data set had."""
        compute = self.task.clip_scores if quantity == "scores" else self.task.clip_features
        rows = compute(self.net, clips.flip(-1) if self.views.bgr else clips)
        return checked_scores(rows, self.net, self.cfg) if quantity == "scores" else rows

    def require(self, quantity: Quantity) -> None:
        _require(self.task, [quantity], self.path)
        if self.mismatch and (quantity == "scores" or self.mismatch.lacks_input):
            raise UserError(f"{self.path} cannot be used on a video alone: {self.mismatch.reason}")
        if quantity == "scores":
            self.facts.require_thresholds(self.cfg)
        if quantity == "scores" and not self.class_names:
            raise UserError(
                f"{self.path} has no classes of its own. If it reads text, give `predict` "
                "--classes. Else train a head on it, with configs/finetune/frozen.yaml."
            )


def load_trained(checkpoint: str, cfg_path: str = "", overrides: Sequence[Any] = ()) -> LoadedModel:
    """`checkpoint` is a weights file, a run's folder, or a published model's name or folder.

    `cfg_path` gives what it leaves open.
    """
    override_settings(overrides)  # A mistake in them is reported before ours are added.
    # Without training, no rule about its batches applies.
    overrides = [*overrides, "TRAIN.ENABLE", False, "TEST.ENABLE", True]
    if cfg := _published_config(checkpoint, cfg_path, overrides):
        return with_weights(cfg.MODEL.BACKBONE, {}, with_model_input(cfg))
    path, content = find_checkpoint(checkpoint)
    saved = content.get("cfg") if "format_version" in content else None
    if cfg_path:
        cfg = _read_config(cfg_path, overrides)
    elif isinstance(saved, str):
        cfg = stored_config(saved, path, overrides)
    else:
        raise UserError(f"{path} was not written by slowvid. Give its config with --cfg FILE.")
    facts = Weights.of(path, content, cfg.TEST.CHECKPOINT_CLEAR_NAME_PATTERN).metadata
    cfg = facts.for_scoring(with_model_input(facts.with_backbone(cfg)))
    if cfg.DATA.CLASS_FILE and (cfg_path or "DATA.CLASS_FILE" in overrides[::2]):
        cfg = _with_class_file(cfg)
    facts.warn_of_other_views(cfg)
    return with_weights(path, content, cfg)


def _read_config(path: str, overrides: Sequence[Any]) -> CfgNode:
    if os.path.basename(path) in (CONFIG_FILE, TEST_CONFIG_FILE):  # A run's files are data.
        return stored_config(read_text(os.path.expanduser(path)), path, overrides)
    return load_config(path, overrides)


def _published_config(source: str, cfg_path: str, overrides: Sequence[Any]) -> CfgNode | None:
    """Return the config of a model that needs no checkpoint, if `source` stands for one."""
    run = os.path.expanduser(source)
    tested = os.path.join(run, TEST_CONFIG_FILE)
    if is_published(source) and not cfg_path:
        cfg = default_config(["MODEL.BACKBONE", source, "MODEL.HEAD", "published", *overrides])
        if not is_used_as_published(cfg):
            raise UserError(f"{source} has no trained {cfg.MODEL.HEAD} head. Name a run's folder.")
    elif is_published(source) and _read_config(cfg_path, overrides).MODEL.BACKBONE:
        cfg = _read_config(cfg_path, ["MODEL.BACKBONE", source, *overrides])
    elif is_file(tested) and not is_folder(os.path.join(run, "checkpoints")):
        cfg = _read_config(cfg_path or tested, overrides)
    else:
        return None
    if cfg.DATA.CLASS_FILE and not cfg.MODEL.CLASS_NAMES:
        cfg = _with_class_file(cfg)
    return cfg if is_used_as_published(cfg) else None


def with_weights(path: str, content: dict[str, Any], cfg: CfgNode) -> LoadedModel:
    cfg = with_classes(cfg, numbers_as_names(cfg.MODEL.NUM_CLASSES))
    try:
        task = build_task(with_read_tracking(cfg))
        if not _finds_things(task):
            _require(task, ["scores", "features"], path)
        nets = task.build_nets()
    except NotRegistered as error:
        raise UserError(
            f"{error}\nThe code that {path} names is never run unasked. If you trust it, add "
            '--opts PROJECTS "[FILE.py]".'
        ) from None
    weights = Weights.of(path, content, cfg.TEST.CHECKPOINT_CLEAR_NAME_PATTERN)
    net, own_keys = next(iter(nets.values())), shaping_keys(task, nets)
    weights.metadata.require_same(cfg, own_keys)
    load_trained_weights(net, weights, cfg.MODEL.CLASS_NAMES)
    net.eval().requires_grad_(False)
    mismatch = find_mismatch(task, net)
    if mismatch and _finds_things(task):  # Their commands do not go through `LoadedModel.require`.
        raise UserError(f"{path} cannot be used on a video alone: {mismatch.reason}")
    shaping_values = fingerprint(config_values(cfg), own_keys)
    return LoadedModel(weights.metadata, cfg, task, net, _pipeline(cfg), shaping_values, mismatch)


def _finds_things(task: Task) -> bool:
    """Tell whether `predict` gives boxes or events, in place of scores for a whole video."""
    return task.predicts in ("boxes", "segments")


def _require(task: Task, wanted: Sequence[Quantity], path: str) -> None:
    """Refuse a task that gives none of these."""

    def gives(quantity: Quantity) -> bool:
        return getattr(type(task), f"clip_{quantity}") is not getattr(Task, f"clip_{quantity}")

    if not any(map(gives, wanted)):
        instead = "It gives features." if gives("features") else "`slowvid run` tests it."
        instead = "`slowvid predict` takes it." if _finds_things(task) else instead
        raise UserError(
            f"{path} is of the task {type(task).__name__}, which gives no {' or '.join(wanted)} "
            f"to a video alone. {instead}"
        )


def _with_class_file(cfg: CfgNode) -> CfgNode:
    inside = os.path.join(cfg.DATA.PATH_TO_DATA_DIR, cfg.DATA.CLASS_FILE)
    path = os.path.expanduser(inside if is_file(inside) else cfg.DATA.CLASS_FILE)
    names = resolve_classes(cfg, read_class_file(path, cfg.MODEL.NUM_CLASSES)).names
    return with_keys(cfg, {"MODEL.CLASS_NAMES": names, "MODEL.NUM_CLASSES": len(names)})


def _pipeline(cfg: CfgNode) -> ClipPipeline:
    name = split_option(cfg, "test", "DATASET")
    try:
        kind = dataset_class(cfg, "test")
    except NotRegistered:
        logger.warning(
            f"The data set {name!r} is not loaded, so clips and crops are chosen as for kinetics. "
            "If it chooses them otherwise, name its module in PROJECTS."
        )
        kind = VideoDataset
    return getattr(kind, "build_pipeline", VideoDataset.build_pipeline)(cfg, "test")
