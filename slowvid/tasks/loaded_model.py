"""Loading a trained model, with its config and its task, for every command that uses one."""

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
from slowvid.config.sources import override_settings
from slowvid.config.watching import with_read_tracking
from slowvid.datasets import ClipPipeline, VideoDataset
from slowvid.datasets.base import dataset_class
from slowvid.datasets.catalog.classes import numbers_as_names, read_class_file, resolve_classes
from slowvid.datasets.sampling.view_rule import ViewRule
from slowvid.models.pretrained.source import is_published
from slowvid.models.spec import with_model_input
from slowvid.runs.files import CONFIG_FILE, TEST_CONFIG_FILE
from slowvid.tasks.base import Task, build_task, thresholds_of
from slowvid.tasks.changed_code import require_same_code
from slowvid.tasks.extra_inputs import inputs_argument
from slowvid.tasks.frames_only import Mismatch, find_mismatch
from slowvid.tasks.probabilities import checked_scores
from slowvid.tasks.shaping import shaping_keys
from slowvid.utils.errors import UserError
from slowvid.utils.files import is_file, is_folder, read_text
from slowvid.utils.plugins import NotRegistered

logger = logging.getLogger(__name__)

Quantity = Literal["scores", "features"]


class LoadedModel(NamedTuple):
    """A trained network, with everything that is needed to run it as its test did."""

    metadata: CheckpointMetadata
    cfg: CfgNode
    task: Task
    #: On the CPU, in eval mode.
    net: nn.Module
    #: How the test set turns a video into the network's input.
    pipeline: ClipPipeline
    #: The values of the config options that shape the network and its input.
    fingerprint: dict[str, Any]
    #: Why a video alone would not be scored as in the test, if it would not.
    mismatch: Mismatch | None = None

    @property
    def path(self) -> str:
        return self.metadata.path

    @property
    def views(self) -> ViewRule:
        """The rule by which the test samples clips and crops from a video."""
        return self.pipeline.views

    @property
    def title(self) -> str:
        """The checkpoint's name for messages."""
        return self.metadata.title

    @property
    def class_names(self) -> list[str]:
        return class_names(self.cfg)

    @property
    def thresholds(self) -> tuple[float, ...]:
        """Each class's decision threshold, or nothing if the model has none."""
        return thresholds_of(self.task)

    def pipeline_for(self, quantity: Quantity) -> ClipPipeline:
        """Return what must be read of a video. Features come from the frames alone."""
        return self.pipeline if quantity == "scores" else self.pipeline.without_inputs()

    def of_rgb(self, quantity: Quantity, clips: Tensor, **inputs: Tensor) -> Tensor:
        """Return N x classes scores or N x D features for RGB clips of N x T x H x W x 3.

        Scores need the clips' extra `inputs` too, as `pipeline_for` reads them.
        """
        if self.views.bgr:  # The model was trained on BGR frames.
            clips = clips.flip(-1)
        compute = self.task.clip_scores if quantity == "scores" else self.task.clip_features
        rows = compute(self.net, clips, **inputs_argument(inputs))
        return checked_scores(rows, self.net, self.cfg) if quantity == "scores" else rows

    def require(self, quantity: Quantity) -> None:
        """Raise an error unless the model can compute scores, or features, from a video alone."""
        _require(self.task, [quantity], self.path)
        if self.mismatch and (quantity == "scores" or self.mismatch.lacks_input):
            raise UserError(f"{self.path} cannot be used on a video alone: {self.mismatch.reason}")
        if quantity == "scores":
            self.metadata.require_thresholds(self.cfg)
        if quantity == "scores" and not self.class_names:
            raise UserError(
                f"{self.path} has no classes of its own. If it has a text encoder, give "
                "`predict` --classes. Or train a head on it, with configs/finetune/frozen.yaml."
            )


def load_trained(checkpoint: str, cfg_path: str = "", overrides: Sequence[Any] = ()) -> LoadedModel:
    """Load a model onto the CPU, in eval mode.

    Args:
        checkpoint: A checkpoint file, a run's folder, or a published model's name or folder.
        cfg_path: A config file, for a checkpoint that holds no config.
        overrides: Config overrides, as a flat KEY VALUE list.
    """
    override_settings(overrides)  # Reports a mistake before more overrides are added.
    # With training off, the checks of the training options do not apply.
    overrides = [*overrides, "TRAIN.ENABLE", False, "TEST.ENABLE", True]
    if cfg := _published_config(checkpoint, cfg_path, overrides):
        return with_weights(cfg.MODEL.BACKBONE, {}, with_model_input(cfg))
    path, content = find_checkpoint(checkpoint)
    saved_config = content.get("cfg") if "format_version" in content else None
    if cfg_path:
        cfg = _read_config(cfg_path, overrides)
    elif isinstance(saved_config, str):
        cfg = stored_config(saved_config, path, overrides)
    else:
        raise UserError(f"{path} was not written by slowvid. Give its config with --cfg FILE.")
    metadata = Weights.of(path, content, cfg.TEST.CHECKPOINT_CLEAR_NAME_PATTERN).metadata
    cfg = metadata.for_scoring(with_model_input(metadata.with_backbone(cfg)))
    # The class file that a run was trained with may be gone, and the checkpoint has its names.
    is_class_file_new = cfg_path or "DATA.CLASS_FILE" in overrides[::2]
    if cfg.DATA.CLASS_FILE and is_class_file_new:
        cfg = _with_class_file(cfg)
    return with_weights(path, content, cfg)


def _read_config(path: str, overrides: Sequence[Any]) -> CfgNode:
    if os.path.basename(path) in (CONFIG_FILE, TEST_CONFIG_FILE):
        # A run may be someone else's, so the modules that its config names are not imported.
        return stored_config(read_text(os.path.expanduser(path)), path, overrides)
    return load_config(path, overrides)


def _published_config(source: str, cfg_path: str, overrides: Sequence[Any]) -> CfgNode | None:
    """Return the config of a model that needs no checkpoint, if `source` stands for one."""
    run = os.path.expanduser(source)
    test_config = os.path.join(run, TEST_CONFIG_FILE)
    if is_published(source) and not cfg_path:
        cfg = default_config(["MODEL.BACKBONE", source, "MODEL.HEAD", "published", *overrides])
        if not is_used_as_published(cfg):
            raise UserError(f"{source} has no trained {cfg.MODEL.HEAD} head. Name a run's folder.")
    elif is_published(source) and _read_config(cfg_path, overrides).MODEL.BACKBONE:
        cfg = _read_config(cfg_path, ["MODEL.BACKBONE", source, *overrides])
    elif is_file(test_config) and not is_folder(os.path.join(run, "checkpoints")):
        # This is the folder of a test of a published model.
        cfg = _read_config(cfg_path or test_config, overrides)
    else:
        return None
    if cfg.DATA.CLASS_FILE and not cfg.MODEL.CLASS_NAMES:
        cfg = _with_class_file(cfg)
    return cfg if is_used_as_published(cfg) else None


def with_weights(path: str, content: dict[str, Any], cfg: CfgNode) -> LoadedModel:
    """Build the config's task and main network, and load the checkpoint `content` from `path`."""
    cfg = with_classes(cfg, numbers_as_names(cfg.MODEL.NUM_CLASSES))
    try:
        task = build_task(with_read_tracking(cfg))
        if not _predicts_boxes_or_segments(task):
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
    require_same_code(weights.metadata, cfg, task, net)
    load_trained_weights(net, weights, cfg.MODEL.CLASS_NAMES)
    net.eval().requires_grad_(False)
    mismatch = find_mismatch(task, net)
    if mismatch and _predicts_boxes_or_segments(task):
        # These models are not run through `LoadedModel.require`, which would raise this later.
        raise UserError(f"{path} cannot be used on a video alone: {mismatch.reason}")
    shaping_values = fingerprint(config_values(cfg), own_keys)
    return LoadedModel(weights.metadata, cfg, task, net, _pipeline(cfg), shaping_values, mismatch)


def _predicts_boxes_or_segments(task: Task) -> bool:
    """Tell whether `predict` gives boxes or events, in place of scores for a whole video."""
    return task.predicts in ("boxes", "segments")


def _require(task: Task, wanted: Sequence[Quantity], path: str) -> None:
    """Raise an error if the task computes none of the `wanted` quantities."""

    is_implemented = {
        "scores": type(task).clip_scores is not Task.clip_scores,
        "features": type(task).clip_features is not Task.clip_features,
    }
    if any(is_implemented[quantity] for quantity in wanted):
        return
    if _predicts_boxes_or_segments(task):
        advice = "`slowvid predict` takes it."
    elif is_implemented["features"]:
        advice = "It gives features."
    else:
        advice = "`slowvid run` tests it."
    raise UserError(
        f"{path} is of the task {type(task).__name__}, which gives no {' or '.join(wanted)} "
        f"to a video alone. {advice}"
    )


def _with_class_file(cfg: CfgNode) -> CfgNode:
    """Return the config with the class names of `DATA.CLASS_FILE`."""
    in_data_dir = os.path.join(cfg.DATA.PATH_TO_DATA_DIR, cfg.DATA.CLASS_FILE)
    path = os.path.expanduser(in_data_dir if is_file(in_data_dir) else cfg.DATA.CLASS_FILE)
    names = resolve_classes(cfg, read_class_file(path, cfg.MODEL.NUM_CLASSES)).names
    return with_keys(cfg, {"MODEL.CLASS_NAMES": names, "MODEL.NUM_CLASSES": len(names)})


def _pipeline(cfg: CfgNode) -> ClipPipeline:
    """Return the pipeline of the config's test set, without building the data set."""
    name = split_option(cfg, "test", "DATASET")
    try:
        dataset_type = dataset_class(cfg, "test")
    except NotRegistered:
        logger.warning(
            f"The data set {name!r} is not loaded, so clips and crops are chosen as for kinetics. "
            "If it chooses them otherwise, name its module in PROJECTS."
        )
        dataset_type = VideoDataset
    build_pipeline = getattr(dataset_type, "build_pipeline", VideoDataset.build_pipeline)
    return build_pipeline(cfg, "test")
