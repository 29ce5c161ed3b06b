"""From what a user names to a network with its weights, its config and its task."""

import glob
import logging
import os
import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from torch import Tensor, nn

from slowvid.checkpoint.facts import Facts
from slowvid.checkpoint.files import read_checkpoint
from slowvid.checkpoint.store import CheckpointStore
from slowvid.checkpoint.weights import Weights, load_trained_weights
from slowvid.config import CfgNode, load_config, with_classes, with_keys
from slowvid.config.defaults.loader import split_option
from slowvid.config.fingerprint import fingerprint, values_of
from slowvid.config.loading import stored_config
from slowvid.config.origins import CONFIG_FILE, TEST_CONFIG_FILE
from slowvid.config.sources import override_settings, text_settings
from slowvid.config.watching import watched
from slowvid.datasets import ClipPipeline, VideoDataset
from slowvid.datasets.base import dataset_class
from slowvid.datasets.catalog.classes import numbers_as_names, read_class_file
from slowvid.datasets.sampling.view_rule import ViewRule
from slowvid.models.spec import with_model_input
from slowvid.tasks import Task, build_task
from slowvid.tasks.probabilities import checked_scores
from slowvid.tasks.shaping import shaping_keys
from slowvid.utils.errors import UserError
from slowvid.utils.files import read_text
from slowvid.utils.plugins import NotRegistered

logger = logging.getLogger(__name__)

Quantity = Literal["scores", "features"]


class Trained(NamedTuple):
    facts: Facts
    cfg: CfgNode
    task: Task
    #: On the CPU, in eval mode.
    net: nn.Module
    #: That of its test set.
    pipeline: ClipPipeline
    #: The values of the keys that shape the network and its input.
    fingerprint: dict[str, Any]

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
        return [str(name) for name in self.cfg.MODEL.CLASS_NAMES]

    def of_rgb(self, quantity: Quantity, clips: Tensor) -> Tensor:
        """Return a row for each RGB clip, whatever order of colours the data set had."""
        compute = self.task.clip_scores if quantity == "scores" else self.task.clip_features
        rows = compute(self.net, clips.flip(-1) if self.views.bgr else clips)
        return checked_scores(rows, self.net, self.cfg) if quantity == "scores" else rows

    def require(self, quantity: Quantity) -> None:
        _require(self.task, [quantity], self.path)


def load_trained(checkpoint: str, cfg_path: str = "", overrides: Sequence[Any] = ()) -> Trained:
    """`checkpoint` is a weights file, or a run's folder. `cfg_path` gives what it leaves open."""
    path, content = find_checkpoint(checkpoint)
    saved = content.get("cfg") if "format_version" in content else None
    override_settings(overrides)  # A mistake in them is reported before ours are added.
    # Without training, no rule about its batches applies.
    overrides = [*overrides, "TRAIN.ENABLE", False, "TEST.ENABLE", True]
    if os.path.basename(cfg_path) in (CONFIG_FILE, TEST_CONFIG_FILE):  # A run's files are data.
        cfg = stored_config(read_text(os.path.expanduser(cfg_path)), cfg_path, overrides)
    elif cfg_path:
        cfg = load_config(cfg_path, overrides)
    elif isinstance(saved, str):
        cfg = stored_config(saved, path, overrides)
    else:
        raise UserError(f"{path} was not written by slowvid. Give its config with --cfg FILE.")
    facts = Weights.of(path, content, cfg.TEST.CHECKPOINT_CLEAR_NAME_PATTERN).facts
    cfg = facts.for_scoring(with_model_input(cfg))
    if cfg.DATA.CLASS_FILE and (cfg_path or "DATA.CLASS_FILE" in overrides[::2]):
        cfg = _with_class_file(cfg)
    return with_weights(path, content, cfg)


def with_weights(path: str, content: dict[str, Any], cfg: CfgNode) -> Trained:
    cfg = with_classes(cfg, numbers_as_names(cfg.MODEL.NUM_CLASSES))
    try:
        task = build_task(watched(cfg))
        _require(task, ["scores", "features"], path)
        nets = task.build_nets()
    except NotRegistered as error:
        raise UserError(
            f"{error}\nThe code that {path} names is never run unasked. If you trust it, add "
            '--opts PROJECTS "[FILE.py]".'
        ) from None
    weights = Weights.of(path, content, cfg.TEST.CHECKPOINT_CLEAR_NAME_PATTERN)
    net, own_keys = next(iter(nets.values())), shaping_keys(task, nets)
    weights.facts.require_same(cfg, own_keys)
    load_trained_weights(net, weights, cfg.MODEL.CLASS_NAMES)
    net.eval().requires_grad_(False)
    return Trained(
        weights.facts, cfg, task, net, _pipeline(cfg), fingerprint(values_of(cfg), own_keys)
    )


def find_checkpoint(source: str) -> tuple[str, dict[str, Any]]:
    """Return a file's path and content. Of a run, that is the checkpoint that its test takes."""
    run = os.path.expanduser(source).rstrip("/") or source
    if os.path.basename(run) == "checkpoints" and os.path.isdir(run):
        run = os.path.dirname(run)
    if "://" in run or not os.path.isdir(os.path.join(run, "checkpoints")):
        if os.path.isfile(tested := os.path.join(run, TEST_CONFIG_FILE)):
            raise UserError(
                f"The run in {source} saved no weights. Name those that it tested, and add "
                f"--cfg {tested}."
            )
        return source, read_checkpoint(source)
    store = CheckpointStore(run, _task_prefix(run))
    if found := store.to_score():
        return found
    raise UserError(f"{store.folder} has no checkpoint of a run. Name a weights file.")


def _require(task: Task, wanted: Sequence[Quantity], path: str) -> None:
    """Refuse a task that gives none of these."""

    def gives(quantity: Quantity) -> bool:
        return getattr(type(task), f"clip_{quantity}") is not getattr(Task, f"clip_{quantity}")

    if not any(map(gives, wanted)):
        instead = "It gives features." if gives("features") else "`slowvid run` tests it."
        raise UserError(
            f"{path} is of the task {type(task).__name__}, which gives no {' or '.join(wanted)} "
            f"to a video alone. {instead}"
        )


def _task_prefix(run: str) -> str:
    """Runs of several `TASK`s may share a folder, and its config is the latest one's."""
    if os.path.isfile(config := os.path.join(run, CONFIG_FILE)):
        settings = text_settings(read_text(config), config)
        return next((it.text for it in settings if it.key == "TASK"), "")
    names = glob.glob("*checkpoint_*.pyth", root_dir=os.path.join(run, "checkpoints"))
    prefixes = {re.sub(r"_?checkpoint_.*", "", name) for name in names}
    if len(prefixes) > 1:
        raise UserError(f"{run} has checkpoints of several tasks. Name one of the files.")
    return next(iter(prefixes), "")


def _with_class_file(cfg: CfgNode) -> CfgNode:
    inside = os.path.join(cfg.DATA.PATH_TO_DATA_DIR, cfg.DATA.CLASS_FILE)
    path = os.path.expanduser(inside if os.path.isfile(inside) else cfg.DATA.CLASS_FILE)
    count = cfg.MODEL.NUM_CLASSES
    names = read_class_file(path, count).names
    if count not in (0, len(names)):
        raise UserError(f"{path} names {len(names)} classes, but the model has {count}.")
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
