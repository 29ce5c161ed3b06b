"""The distillation tasks. They use only names that slowvid exports, as a user's task would."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from slowvid.config import CfgNode, config_for_set, label_heads, with_keys
from slowvid.datasets import Dataset, DecodeError, SampleKey
from slowvid.meters import Metric
from slowvid.models import VideoModel, build_model
from slowvid.tasks.base import TASK_REGISTRY, Nets, Step
from slowvid.tasks.classification import Classification
from slowvid.tasks.clip_task import ClipTask
from slowvid.tasks.distillation.data import build_dataset_with_teacher
from slowvid.tasks.distillation.metrics import TeacherAgreement, TeacherSimilarity
from slowvid.tasks.distillation.teacher import load_teacher, logits_of_scores
from slowvid.tasks.multi_head import MultiHead
from slowvid.tasks.multi_label import MultiLabel
from slowvid.tasks.regression import Regression
from slowvid.utils.errors import UserError, some_of
from slowvid.utils.tensors import constant
from slowvid.utils.types import Batch, Output

# Enough for the scale of the teacher's features. The projector's bias corrects their mean.
_VIDEOS_TO_STANDARDISE_BY = 32


class Projector(nn.Module):
    """A linear map from the student's features to the teacher's standardised features."""

    centre: Tensor
    scale: Tensor
    num_layers = 0

    def __init__(self, student_width: int, teacher_width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(student_width, teacher_width)
        self.register_buffer("centre", torch.zeros(teacher_width))
        self.register_buffer("scale", torch.ones(()))

    def layer_id(self, parameter_name: str) -> int:
        """Return the depth of a head, which layer-wise learning rate decay leaves alone."""
        return 1

    def forward(self, student: Tensor, teacher: Tensor) -> Tensor:
        """Return the mean squared error between features of N x D_student and N x D_teacher."""
        return functional.mse_loss(
            self.linear(student).float(), (teacher - self.centre) * self.scale
        )


@TASK_REGISTRY.register()
class FeatureDistillation(ClipTask):
    """Trains a model to give features from which a linear layer can predict the teacher's.

    By itself this task trains no classifier and reads no labels, like a pre-training. It is also
    the base of the distillation tasks that do. The networks are the student, "model", and with
    `DISTILL.FEATURE_WEIGHT` the "projector". `build_dataset_with_teacher` describes the batches.

    Args:
        cfg: The run's config.
    """

    recipe_keys: Sequence[str] = (*ClipTask.recipe_keys, "DISTILL.TEACHER")

    @classmethod
    def complete_config(cls, cfg: CfgNode) -> CfgNode:
        """Record which teacher this is, and split the videos as the teacher's run did."""
        teacher = load_teacher(cfg, reload=True)
        if cfg.DISTILL.LOGIT_WEIGHT and teacher.target_kind != cls.target_kind:
            raise UserError(
                f"The student predicts {cls.target_kind or 'no label'}, but {teacher.title} "
                f"predicts {teacher.target_kind}. Give both the same kind of labels, "
                "or set DISTILL.LOGIT_WEIGHT 0 DISTILL.FEATURE_WEIGHT 1."
            )
        has_labels = any(cls.reads_labels(set_cfg, "train") for set_cfg in _training_configs(cfg))
        if cls.target_kind and not (cfg.DISTILL.LOGIT_WEIGHT or has_labels):
            raise UserError(
                "No training set has labels, and DISTILL.LOGIT_WEIGHT is 0, so nothing would train "
                "the classifier. To learn from features alone, set DISTILL.LABEL_WEIGHT 0."
            )
        split_run = teacher.split_run_for(cfg)
        values = {"DISTILL.TEACHER_REVISION": teacher.revision, "DATA.SPLIT_RUN_DIR": split_run}
        return with_keys(cfg, values)

    @classmethod
    def seen_by_other_models(cls, cfg: CfgNode) -> Mapping[str, Any]:
        teacher = load_teacher(cfg)
        return {teacher.title: teacher.seen_data}

    @classmethod
    def build_dataset(cls, cfg: CfgNode, split: str) -> Dataset:
        return build_dataset_with_teacher(cfg, split, cls.reads_labels(cfg, split))

    @classmethod
    def reads_labels(cls, cfg: CfgNode, split: str) -> bool:
        """Tell whether the samples of "train", "val" or "test" have a label under a config."""
        return cls.target_kind is not None and split not in cfg.DISTILL.UNLABELLED

    def build_nets(self) -> dict[str, nn.Module]:
        cfg = self.cfg
        if self.target_kind:
            nets = super().build_nets()
        else:  # A model cannot be built without a classifier, which here stays untrained.
            nets = {"model": build_model(with_keys(cfg, {"MODEL.NUM_CLASSES": 1}))}
        if cfg.TRAIN.ENABLE and cfg.DISTILL.FEATURE_WEIGHT:
            head = _head_of(nets["model"])
            head.dropout.register_forward_pre_hook(_keep_features)
            # Extra inputs widen the classifier's input.
            width = getattr(head.projection, "in_features", head.num_features)
            nets["projector"] = Projector(width, load_teacher(cfg).feature_width)
        return nets

    def before_first_step(self, nets: Nets, training_sets: Mapping[str, Dataset]) -> None:
        """Standardise the teacher's features, so that the loss starts near 1 for any teacher."""
        if self.target_kind:
            super().before_first_step(nets, training_sets)
        if "projector" not in nets:
            return
        features = []
        for dataset in training_sets.values():
            torch.manual_seed(0)  # Every rank draws the same clips.
            for index in torch.randperm(len(dataset))[:_VIDEOS_TO_STANDARDISE_BY].tolist():
                with contextlib.suppress(DecodeError):
                    batch = dataset.collate([dataset[SampleKey(index)]])
                    for name in batch.keys() & {"teacher_frames", "teacher_motion"}:
                        batch[name] = batch[name].to(self._device())
                    features.append(self.teacher_outputs(batch)["teacher_features"][0].cpu())
        if len(features) > 1:
            variance, centre = torch.var_mean(torch.stack(features), dim=0)
            scale = variance.mean().clamp_min(1e-12).rsqrt()
            nets["projector"].load_state_dict({"centre": centre, "scale": scale}, strict=False)

    def teacher_outputs(self, batch: Batch) -> dict[str, Tensor]:
        """Run the teacher on a batch, or take its cached outputs from the batch.

        Args:
            batch: N videos with V views each.

        Returns:
            What `Teacher.outputs` returns, with a row for each of the N * V views.
        """
        if "teacher_frames" in batch:
            teacher = load_teacher(self.cfg)
            inputs = {name: batch[f"teacher_{name}"].flatten(0, 1) for name in teacher.input_names}
            return teacher.outputs(batch["teacher_frames"].flatten(0, 1), **inputs)
        num_views = batch["frames"].shape[1]
        names = [name for name in ("teacher_logits", "teacher_features") if name in batch]
        return {name: batch[name].repeat_interleave(num_views, dim=0) for name in names}

    def train_step(self, nets: Nets, batch: Batch, step: Step) -> Output:
        options, net, frames = self.cfg.DISTILL, nets["model"], batch["frames"]
        clips = self.pipeline.on_device(frames.flatten(0, 1))
        inputs = {"inputs": self.extra_inputs(batch)} if self.cfg.INPUTS.EXTRA else {}
        logits = net(self.pathways(clips), **inputs).float()
        if not torch.is_grad_enabled():  # Precise batch norm needs only the forward pass.
            return Output({})
        teacher = self.teacher_outputs(batch)
        scalars, values = self.classifier_losses(logits, teacher, batch, net)
        # DDP expects a gradient for the classifier even if no loss reads the logits.
        loss = 0 * logits.sum()
        loss = loss + options.LOGIT_WEIGHT * scalars.get("logit_loss", 0)
        loss = loss + options.LABEL_WEIGHT * scalars.get("label_loss", 0)
        if "projector" in nets:
            features = vars(_head_of(net).dropout).pop("features")
            scalars["feature_loss"] = nets["projector"](features, teacher["teacher_features"])
            loss = loss + options.FEATURE_WEIGHT * scalars["feature_loss"]
        step.backward(loss)
        if "projector" in nets:  # Each network's backward pass needs its own forward pass.
            projector_loss = nets["projector"](features.detach(), teacher["teacher_features"])
            step.backward(options.FEATURE_WEIGHT * projector_loss, "projector")
        first_views = clips.unflatten(0, frames.shape[:2])[:, 0]
        pictures = {"clip": first_views.to(torch.uint8).permute(0, 1, 4, 2, 3)}
        return Output({"loss": loss, **scalars}, values, pictures)

    def classifier_losses(
        self, logits: Tensor, teacher: Mapping[str, Tensor], batch: Batch, net: nn.Module
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Compute the training losses that read the student's logits.

        Args:
            logits: (N * V) x classes, for the V views of N videos.
            teacher: The result of `teacher_outputs`.
            batch: The micro-batch.
            net: The student.

        Returns:
            The unweighted "logit_loss" and "label_loss" that apply, and the values for the metrics.
        """
        return {}, {}

    def eval_step(self, nets: Nets, batch: Batch) -> Output:
        views = [self.clip_features(nets["model"], clips) for clips in batch["frames"].unbind(1)]
        return Output({}, {"features": torch.stack(views).mean(0)})

    def clip_features(self, net: nn.Module, clips: Tensor) -> Tensor:
        return Classification.clip_features(self, net, clips)  # type: ignore[arg-type]

    def metrics(self, split: str) -> list[Metric]:
        has_features = split != "train" and self.cfg.DISTILL.FEATURE_WEIGHT
        return [TeacherSimilarity()] if has_features else []


@TASK_REGISTRY.register()
class Distillation(FeatureDistillation, Classification):
    """Trains a classifier on a weighted sum of a teacher's logits, its features and the labels.

    On videos with labels it is evaluated as `Classification` is, without the teacher.

    Args:
        cfg: The run's config.
    """

    recipe_keys: Sequence[str] = (
        "DISTILL.TEACHER",
        *(key for key in Classification.recipe_keys if key != "MIXUP.ENABLE"),
    )

    def logit_loss(self, logits: Tensor, teacher_logits: Tensor, net: nn.Module) -> Tensor:
        """Compute the KL divergence of Hinton et al. (2015). Override this for another loss.

        Args:
            logits: The student's, N x classes.
            teacher_logits: The teacher's for the same classes, N x classes.
            net: The student.

        Returns:
            The mean loss, times the temperature squared so that its gradient keeps its size.
        """
        temperature = self.cfg.DISTILL.TEMPERATURE
        student, teacher = (
            (rows / temperature).log_softmax(1) for rows in (logits, teacher_logits)
        )
        divergence = functional.kl_div(student, teacher, reduction="batchmean", log_target=True)
        return temperature**2 * divergence

    def logits_of_scores(self, scores: Tensor) -> Tensor:
        """Turn the student's scores in eval mode, N x classes, back into logits."""
        return logits_of_scores(scores, self.cfg.MODEL.HEAD_ACT)

    def before_first_step(self, nets: Nets, training_sets: Mapping[str, Dataset]) -> None:
        if self.cfg.DISTILL.LOGIT_WEIGHT:
            self._teacher_columns()  # Raises an error if the teacher lacks a class.
        super().before_first_step(nets, training_sets)

    def classifier_losses(
        self, logits: Tensor, teacher: Mapping[str, Tensor], batch: Batch, net: nn.Module
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        logits_by_video, losses = logits.unflatten(0, batch["frames"].shape[:2]), {}
        if "teacher_logits" in teacher:
            teacher_logits = self._for_student_classes(teacher["teacher_logits"])
            losses["logit_loss"] = self.logit_loss(logits, teacher_logits, net)
        if "label" in batch and self.cfg.DISTILL.LABEL_WEIGHT:
            losses["label_loss"] = self.loss_of_logits(logits_by_video, batch["label"], net)
        return losses, {"scores": self.scores_of_logits(logits_by_video.detach()).mean(1)}

    def eval_step(self, nets: Nets, batch: Batch) -> Output:
        if "label" in batch:
            return Classification.eval_step(self, nets, batch)
        net, scalars, values = nets["model"], {}, {}
        if "teacher_features" in batch:
            values.update(super().eval_step(nets, batch).values)
        if "teacher_logits" in batch:
            values["scores"] = self.score_videos(net, batch["frames"], self.extra_inputs(batch))
            values["teacher_logits"] = self._for_student_classes(batch["teacher_logits"])
            logits = self.logits_of_scores(values["scores"])
            scalars["loss"] = self.logit_loss(logits, values["teacher_logits"], net)
        return Output(scalars, values)

    def metrics(self, split: str) -> list[Metric]:
        if self._always_reads_labels(split):
            return super(FeatureDistillation, self).metrics(split)
        metrics = super().metrics(split)
        chooses_classes = self.target_kind in ("one label", "one label per head")
        if split != "train" and self.cfg.DISTILL.LOGIT_WEIGHT and chooses_classes:
            metrics.append(TeacherAgreement(self.cfg.MODEL.CLASS_NAMES, label_heads(self.cfg)))
        return metrics

    def _always_reads_labels(self, split: str) -> bool:
        """Tell whether all batches of a split have labels. Training may draw on several sets."""
        configs = _training_configs(self.cfg) if split == "train" else [self.cfg]
        return all(self.reads_labels(cfg, split) for cfg in configs)

    def _for_student_classes(self, teacher_logits: Tensor) -> Tensor:
        return teacher_logits[:, constant(self._teacher_columns(), teacher_logits.device).long()]

    def _teacher_columns(self) -> tuple[int, ...]:
        """Return, for each of the student's classes, the teacher's class of the same name."""
        teacher = load_teacher(self.cfg)
        columns = {name: column for column, name in enumerate(teacher.class_names)}
        names = [str(name) for name in self.cfg.MODEL.CLASS_NAMES]
        if unknown := [name for name in names if name not in columns]:
            raise UserError(
                f"The student has the classes {some_of(unknown)}, which {teacher.title} lacks. Its "
                f"classes are {some_of(columns)}. Name the classes alike, or learn from features: "
                "DISTILL.LOGIT_WEIGHT 0 DISTILL.FEATURE_WEIGHT 1."
            )
        return tuple(columns[name] for name in names)


@TASK_REGISTRY.register()
class MultiLabelDistillation(Distillation, MultiLabel):
    """`Distillation` for multi-label data, where the teacher's sigmoids are the soft targets.

    Args:
        cfg: The run's config.
    """

    recipe_keys = ("DISTILL.TEACHER", *MultiLabel.recipe_keys)

    def logit_loss(self, logits: Tensor, teacher_logits: Tensor, net: nn.Module) -> Tensor:
        temperature = self.cfg.DISTILL.TEMPERATURE
        targets = (teacher_logits / temperature).sigmoid()
        loss = functional.binary_cross_entropy_with_logits(logits / temperature, targets)
        return temperature**2 * loss


@TASK_REGISTRY.register()
class MultiHeadDistillation(Distillation, MultiHead):
    """`Distillation` for several heads, each of which learns from the teacher's head of its name.

    Args:
        cfg: The run's config.
    """

    def logits_of_scores(self, scores: Tensor) -> Tensor:
        return logits_of_scores(scores, "softmax")

    def logit_loss(self, logits: Tensor, teacher_logits: Tensor, net: nn.Module) -> Tensor:
        loss = logits.new_zeros(())
        for head, weight in zip(self.heads, self.loss_weights, strict=True):
            student, teacher = logits[:, head.outputs], teacher_logits[:, head.outputs]
            loss = loss + weight * super().logit_loss(student, teacher, net)
        return loss


@TASK_REGISTRY.register()
class RegressionDistillation(Distillation, Regression):
    """`Distillation` for regression, where the teacher's predictions are further targets.

    Args:
        cfg: The run's config.
    """

    recipe_keys = ("DISTILL.TEACHER", *Regression.recipe_keys)
    unused_keys = (*Regression.unused_keys, "DISTILL.TEMPERATURE")

    def logit_loss(self, logits: Tensor, teacher_logits: Tensor, net: nn.Module) -> Tensor:
        return self.loss_of_logits(logits[:, None], teacher_logits, net)

    def target_scale(self, training_sets: Mapping[str, Dataset]) -> tuple[Tensor, Tensor]:
        """Return the scale of the sets with labels or, if there are none, that of the teacher."""
        labelled = {
            name: dataset
            for name, dataset in training_sets.items()
            if self.reads_labels(config_for_set(self.cfg, name), "train")
        }
        if labelled:
            return super().target_scale(labelled)
        mean, std = load_teacher(self.cfg).target_scale()
        columns = list(self._teacher_columns())
        return mean[columns], std[columns]


def _training_configs(cfg: CfgNode) -> list[CfgNode]:
    """Return the config of each training set."""
    return [config_for_set(cfg, name) for name, _ in cfg.TRAIN.WORKFLOW] or [cfg]


def _head_of(net: nn.Module) -> Any:
    """Return the head of a model, which may be wrapped for distributed training."""
    for module in net.modules():
        if isinstance(module, VideoModel):
            return module.head
    raise UserError(f"DISTILL.FEATURE_WEIGHT needs a VideoModel, not a {type(net).__name__}.")


def _keep_features(dropout: nn.Module, inputs: tuple[Tensor]) -> None:
    """Keep the head's pooled input, so that one forward pass gives both logits and features."""
    if dropout.training and torch.is_grad_enabled():
        vars(dropout)["features"] = inputs[0].mean(1)
