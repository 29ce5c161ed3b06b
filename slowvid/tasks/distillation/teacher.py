"""Loading the model that `DISTILL.TEACHER` names, and running it on clips."""

import functools
import hashlib
import os

import torch
from torch import Tensor

from slowvid.checkpoint.metadata import CheckpointMetadata
from slowvid.checkpoint.seen_data import SeenData
from slowvid.config import CfgNode, default_config, get_key, with_classes, with_keys
from slowvid.config.origins import is_on_command_line
from slowvid.datasets import ClipPipeline
from slowvid.datasets.identity.seen import seen_by
from slowvid.datasets.inputs.motion import Motion
from slowvid.models.spec import MODEL_REGISTRY, model_spec, with_model_input
from slowvid.runs.files import SPLITS_FOLDER
from slowvid.runtime.runner import Runner
from slowvid.tasks.base import build_task
from slowvid.tasks.loaded_model import LoadedModel, load_trained
from slowvid.utils.errors import UserError, without_secrets
from slowvid.utils.files import is_folder
from slowvid.utils.plugins import NotRegistered, lookup

# The teacher runs on the student's hardware, so it takes these options from the student.
_OPTIONS_OF_THE_JOB = (
    *("NUM_GPUS", "NUM_PROCS", "NUM_SHARDS", "COMPILE", "CHANNELS_LAST", "ALLOW_TF32"),
    *("DATA_LOADER", "TEST.NUM_WORKERS", "TEST.PIN_MEMORY", "TEST.PREFETCH_FACTOR"),
)
# Beside its weights, these options identify a teacher. Stored runs depend on this list.
_IDENTIFYING_OPTIONS = (
    *("MODEL.BACKBONE_REVISION", "MODEL.CLASS_NAMES", "MODEL.PROMPTS", "MODEL.PROMPT_TEMPLATE"),
    *("DATA.NUM_FRAMES", "DATA.SAMPLING_RATE", "DATA.TRAIN_CROP_SIZE", "DATA.MEAN", "DATA.STD"),
)


class Teacher:
    """A frozen model that teaches. Get one from `load_teacher`.

    It is not among a task's networks, so no checkpoint of the student holds it.

    Args:
        model: The loaded model, on the CPU.
        student_cfg: The student's config, whose `DISTILL` weights say which outputs are needed.

    Attributes:
        title: The teacher's name in messages.
        cfg: The teacher's config, with the input that it expects and the student's hardware.
        class_names: Its classes or regression targets, in the order of its logits.
        target_kind: What it was trained to predict, as in `Task.target_kind`.
        revision: A hash of its weights, classes and input, which does not depend on its path.
        feature_width: The size D of its features, or 0 if the student does not learn from them.
        input_names: The extra inputs that `outputs` needs beside the frames: "motion", or none.
    """

    def __init__(self, model: LoadedModel, student_cfg: CfgNode) -> None:
        self.model = model
        self.title = f"the teacher {without_secrets(student_cfg.DISTILL.TEACHER)}"
        job_options = {key: get_key(student_cfg, key) for key in _OPTIONS_OF_THE_JOB}
        if student_cfg.PROBE.CACHE_DIR:
            job_options["PROBE.CACHE_DIR"] = student_cfg.PROBE.CACHE_DIR
        self.gives_logits = bool(student_cfg.DISTILL.LOGIT_WEIGHT)
        self.input_names = list(model.pipeline.inputs.shapes) if self.gives_logits else []
        if not self.gives_logits:  # A model's features do not depend on its extra inputs.
            job_options["INPUTS.EXTRA"] = []
        self.cfg = with_keys(model.cfg, job_options)
        self.class_names = model.class_names
        self.target_kind = model.task.target_kind
        # Several heads apply a softmax each, whatever MODEL.HEAD_ACT is.
        has_heads = self.target_kind == "one label per head"
        self.activation = "softmax" if has_heads else model.cfg.MODEL.HEAD_ACT
        self.revision = _hash_of(model)
        self.feature_width = 0
        _check_outputs(model, student_cfg)
        if student_cfg.DISTILL.FEATURE_WEIGHT:
            size = self.cfg.DATA.TRAIN_CROP_SIZE
            clip = torch.zeros(1, self.cfg.DATA.NUM_FRAMES, size, size, 3, dtype=torch.uint8)
            self.feature_width = model.of_rgb("features", clip).shape[1]
        self._runner: Runner | None = None

    @functools.cached_property
    def seen_data(self) -> SeenData:
        """The videos and groups that the teacher was trained and validated on."""
        seen = seen_by(self.model.metadata)
        seen_by_backbone = model_spec(self.cfg).seen_data
        return seen.including(seen_by_backbone) if seen_by_backbone else seen

    def split_run_for(self, student_cfg: CfgNode) -> str:
        """Return the student's `DATA.SPLIT_RUN_DIR`.

        Unless the user has set it, it is the folder of the run whose automatic split the teacher
        was trained on, or "".
        """
        if student_cfg.DATA.SPLIT_RUN_DIR or is_on_command_line(student_cfg, "DATA.SPLIT_RUN_DIR"):
            return student_cfg.DATA.SPLIT_RUN_DIR
        run = self.model.metadata.split_run or self.model.metadata.run
        return run if run and is_folder(os.path.join(run, SPLITS_FOLDER)) else ""

    def target_scale(self) -> tuple[Tensor, Tensor]:
        """Return the mean and the standard deviation of a regression teacher's training targets."""
        buffers = {name.rpartition(".")[2]: value for name, value in self.model.net.named_buffers()}
        return buffers["target_mean"].cpu(), buffers["target_std"].cpu()

    def outputs(self, clips: Tensor, **inputs: Tensor) -> dict[str, Tensor]:
        """Run the teacher without gradients, on the device of `clips`, and without waiting for it.

        Args:
            clips: uint8 RGB, N x T x H x W x 3, with the teacher's number of frames and crop size.
            **inputs: Each of `input_names`, with a row for each clip.

        Returns:
            "teacher_logits" of N x classes, and "teacher_features" of N x D, each only if the
            student learns from it.
        """
        if missing := [name for name in self.input_names if name not in inputs]:
            raise UserError(
                f"The scores of {self.title} need its input {missing[0]}. Call "
                f"`outputs(clips, {missing[0]}=batch['teacher_{missing[0]}'].flatten(0, 1))`."
            )
        arguments = {"frames": clips, **inputs}
        rows = self.runner(clips.device).run_on_device(self.scores_and_features, arguments)
        scores, features = rows.tensor_split([rows.shape[1] - self.feature_width], dim=1)
        return named_outputs(scores, features, self.activation)

    def runner(self, device: torch.device, dtype: torch.dtype | None = None) -> Runner:
        """Return the `Runner` of the teacher's network. The first call moves it to `device`."""
        if self._runner is None or dtype not in (None, self._runner.dtype):
            features = functools.partial(self.model.of_rgb, "features")
            self._runner = Runner(self.model.net, self.cfg, device, dtype, self.title, features)
        return self._runner

    def scores_and_features(self, frames: Tensor, **inputs: Tensor) -> Tensor:
        """Turn uint8 N x T x H x W x 3 into N x (classes + D), without any part that is unused."""
        parts = [self.model.of_rgb("scores", frames, **inputs)] if self.gives_logits else []
        if self.feature_width:
            parts.append(self.model.of_rgb("features", frames))
        return torch.cat(parts, dim=1).float()


def named_outputs(scores: Tensor, features: Tensor, activation: str) -> dict[str, Tensor]:
    """Return the fields of `Teacher.outputs`. A tensor without columns is left out."""
    outputs = {"teacher_logits": logits_of_scores(scores, activation), "teacher_features": features}
    return {name: values for name, values in outputs.items() if values.numel()}


def logits_of_scores(scores: Tensor, activation: str) -> Tensor:
    """Undo the activation that a model applies in eval mode.

    Args:
        scores: ... x classes.
        activation: The model's `MODEL.HEAD_ACT`.

    Returns:
        Logits of the same shape. After a softmax they are known only up to a constant in each row.
    """
    if activation == "softmax":
        return scores.clamp_min(1e-30).log()
    return scores.logit(eps=1e-7) if activation == "sigmoid" else scores


#: The teacher that was loaded last. A job's data sets and its task all use this one copy.
_latest: dict[str, Teacher] = {}


def load_teacher(cfg: CfgNode, reload: bool = False) -> Teacher:
    """Load the model that `DISTILL.TEACHER` names, in eval mode.

    Args:
        cfg: The student's config. Its `PROJECTS` may register the teacher's model.
        reload: Whether to read the teacher's files even if this process has loaded it already.

    Returns:
        The teacher.

    Raises:
        UserError: The teacher is missing, lacks an output that the config asks for, or does not
            have the hash in `DISTILL.TEACHER_REVISION`.
    """
    source, revision = cfg.DISTILL.TEACHER, cfg.DISTILL.TEACHER_REVISION
    if not source:
        raise UserError("Distillation needs a teacher. Set DISTILL.TEACHER.")
    needs = [bool(cfg.DISTILL.LOGIT_WEIGHT), bool(cfg.DISTILL.FEATURE_WEIGHT), cfg.PROBE.CACHE_DIR]
    key = repr([source, needs, cfg.NUM_GPUS, cfg.OUTPUT_DIR])
    if reload or key not in _latest:
        _latest.clear()
        # Building a network draws random numbers, which must not change the student's.
        with torch.random.fork_rng(devices=[]):
            _latest[key] = Teacher(_load_model(source, cfg), cfg)
    teacher = _latest[key]
    if revision and teacher.revision != revision:
        raise UserError(
            f"DISTILL.TEACHER_REVISION is {revision}, but {teacher.title} has the hash "
            f"{teacher.revision}. Name the right teacher, or set DISTILL.TEACHER_REVISION ''."
        )
    return teacher


def _load_model(source: str, cfg: CfgNode) -> LoadedModel:
    # Only code that the student's config names is imported, never code that the teacher names.
    overrides: list[object] = ["PROJECTS", list(cfg.PROJECTS)] if cfg.PROJECTS else []
    if cfg.TRAIN.ALLOW_CHANGED_CODE:
        overrides += ["TRAIN.ALLOW_CHANGED_CODE", True]
    if _is_pretrained_model(source) and not os.path.exists(source):
        return _build_registered(source, overrides)
    try:
        # The teacher's thresholds play no part in its logits.
        return load_trained(source, overrides=[*overrides, "MODEL.THRESHOLDS", []])
    except UserError as error:
        raise UserError(
            f"DISTILL.TEACHER cannot be loaded: {error}\nA finished student needs no teacher: test "
            "it with TRAIN.ENABLE False, on videos with labels."
        ) from None


def _is_pretrained_model(name: str) -> bool:
    try:
        return bool(getattr(lookup(MODEL_REGISTRY, name, ""), "is_pretrained", False))
    except NotRegistered:
        return False


def _build_registered(name: str, overrides: list[object]) -> LoadedModel:
    """Build a registered model that needs no checkpoint. Its spec gives its input and classes."""
    cfg = default_config([*overrides, "MODEL.MODEL_NAME", name, "TRAIN.ENABLE", False])
    cfg = with_classes(with_model_input(cfg), [])
    task = build_task(cfg)
    net = task.build_nets()["model"].eval().requires_grad_(False)
    return LoadedModel(
        CheckpointMetadata(name, {}), cfg, task, net, ClipPipeline.from_config(cfg), {}
    )


def _check_outputs(model: LoadedModel, student_cfg: CfgNode) -> None:
    """Raise an error unless the model can give what the student learns from, for pictures alone."""
    options = student_cfg.DISTILL
    if options.LOGIT_WEIGHT and not (model.task.predicts == "scores" and model.class_names):
        raise UserError(
            f"DISTILL.TEACHER {model.title} gives no class scores for a video. To learn from its "
            "features, set DISTILL.LOGIT_WEIGHT 0 DISTILL.FEATURE_WEIGHT 1."
        )
    extra_inputs = model.pipeline.inputs.inputs.values()
    if options.LOGIT_WEIGHT and any(type(extra) is not Motion for extra in extra_inputs):
        raise UserError(
            f"The scores of DISTILL.TEACHER {model.title} need its extra inputs, but a teacher "
            "gets only frames and their motion. To learn from its features, set "
            "DISTILL.LOGIT_WEIGHT 0 DISTILL.FEATURE_WEIGHT 1."
        )
    if options.LOGIT_WEIGHT:
        model.require("scores")
    if options.FEATURE_WEIGHT:
        model.require("features")


def _hash_of(model: LoadedModel) -> str:
    digest = hashlib.sha256(
        repr([get_key(model.cfg, key) for key in _IDENTIFYING_OPTIONS]).encode()
    )
    for _, tensor in sorted(model.net.state_dict().items()):
        digest.update(tensor.contiguous().view(-1).view(torch.uint8).numpy())
    return digest.hexdigest()[:16]
