"""Builds the model "Pretrained", and its spec, from the `MODEL.BACKBONE` options."""

import functools
import logging
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from slowvid.config import CfgNode
from slowvid.config.defaults.models import class_names
from slowvid.config.defaults.weights import is_fine_tuned, is_used_as_published
from slowvid.config.tasks import task_traits
from slowvid.models import options
from slowvid.models.layers.norm import freeze_norms
from slowvid.models.masked.targets import Colours
from slowvid.models.pretrained.backbone import Backbone, BackboneInfo, family_of, short_model_errors
from slowvid.models.pretrained.head import FeatureHead
from slowvid.models.pretrained.lora import add_adapters
from slowvid.models.pretrained.masked import MaskedBackbone
from slowvid.models.pretrained.networks import BackboneModel, PublishedModel, TunedModel
from slowvid.models.pretrained.source import ModelSource, find_source
from slowvid.models.spec import ModelSpec, register_model
from slowvid.utils.errors import UserError, some_of

logger = logging.getLogger(__name__)

# By default, test as the publishers' examples do: on one clip, whose frames are spread over the
# whole video and resized once.
_VIEWS = {
    "DATA.SAMPLING_RATE": 0,
    "DATA.USE_OFFSET_SAMPLING": True,
    "DATA.DECODING_SHORT_SIZE": 0,
    "TEST.NUM_ENSEMBLE_VIEWS": 1,
    "TEST.NUM_SPATIAL_CROPS": 1,
}
# A user's videos, in contrast to the publishers', may be dark or have their action at an edge.
_PICTURE = {"DATA.WHOLE_PICTURE": True, "DATA.BRIGHTEN": True}
_MULTI_LABEL = {"DATA.MULTI_LABEL": True, "MODEL.HEAD_ACT": "sigmoid", "MODEL.LOSS_FUNC": "bce"}


def pretrained_spec(cfg: CfgNode) -> ModelSpec:
    """Return the backbone's expected input, and the config defaults that suit the backbone."""
    source = source_of(cfg)
    info = _describe(source)
    defaults: dict[str, Any] = {
        **_VIEWS,
        **({} if cfg.MASK.ENABLE else _PICTURE),
        **info.defaults,
        "MODEL.BACKBONE_REVISION": source.revision,
    }
    if task_traits(cfg).trains_heads_on_features:
        defaults["DATA.RANDOM_FLIP"] = False
    if info.has_final_norm and is_fine_tuned(cfg):
        defaults["MODEL.FINAL_NORM"] = True
    if cfg.MODEL.HEAD == "published" and info.class_names:
        defaults["MODEL.CLASS_NAMES"] = list(info.class_names)
        if info.multi_label:
            defaults |= _MULTI_LABEL
    return ModelSpec(
        info.input, defaults=defaults, trained_on=info.trained_on, seen_data=info.seen_data
    )


@register_model("Pretrained", pretrained_spec)
def build_pretrained(cfg: CfgNode) -> BackboneModel:
    """Build the backbone as published, for masked pre-training, or with a new head to train."""
    model_cfg = cfg.MODEL
    if is_used_as_published(cfg):
        return _build_published(cfg)
    if cfg.MASK.ENABLE:
        return _build_masked(cfg)
    backbone = build_backbone(cfg)
    if model_cfg.TUNING != "frozen":
        backbone = backbone.for_tuning()
    if model_cfg.FINAL_NORM:
        if not _describe(source_of(cfg)).has_final_norm:
            raise UserError(
                f"MODEL.FINAL_NORM needs a VideoMAE classifier with mean pooling, and "
                f"{model_cfg.BACKBONE} is not such a model. Leave the option unset."
            )
        backbone.keep_final_norm()
    # A small data set would spoil the batch norm statistics, and checkpoints do not store them.
    freeze_norms(backbone)
    if model_cfg.TUNING == "frozen":
        backbone.requires_grad_(False)
    with short_model_errors(model_cfg.BACKBONE):
        if model_cfg.ACT_CHECKPOINT and model_cfg.TUNING != "frozen":
            backbone.recompute_blocks()
        backbone.drop_text_encoder()
        if model_cfg.TUNING == "lora":
            lora = model_cfg.LORA
            add_adapters(backbone, lora.RANK, lora.ALPHA, lora.DROPOUT, lora.TARGETS)
    head = FeatureHead(backbone.width, options.classifier(cfg), model_cfg.HEAD == "attentive")
    return TunedModel(backbone, head)


def build_backbone(cfg: CfgNode, with_classifier: bool = False) -> Backbone:
    """Return the config's backbone with its published weights, in eval mode."""
    _check_input(cfg)
    return load_backbone(source_of(cfg), with_classifier)


def _check_input(cfg: CfgNode) -> None:
    """Raise an error if the config's frame count or crop size does not fit the backbone."""
    source = source_of(cfg)
    info = _describe(source)
    required = {}
    if not info.takes_any_frames:
        required["NUM_FRAMES"] = info.input.num_frames
    if not info.takes_any_size:
        required["TRAIN_CROP_SIZE"] = required["TEST_CROP_SIZE"] = info.input.size
    for key, value in required.items():
        if cfg.DATA[key] != value:
            raise UserError(f"DATA.{key} is {cfg.DATA[key]}, but {source.name} takes only {value}.")


def load_backbone(source: ModelSource, with_classifier: bool = False) -> Backbone:
    with short_model_errors(source.name):
        return family_of(source)(source, with_classifier).eval()


def source_of(cfg: CfgNode) -> ModelSource:
    """Locate the files of `MODEL.BACKBONE`. For a Hub model, this downloads the config files."""
    with short_model_errors(cfg.MODEL.BACKBONE):
        return find_source(cfg.MODEL.BACKBONE, cfg.MODEL.BACKBONE_REVISION, cfg.PROJECTS)


@functools.cache
def _describe(source: ModelSource) -> BackboneInfo:
    with short_model_errors(source.name):
        info = family_of(source).describe(source)
    # Class names must be unique, but ImageNet, for example, has two classes named "crane".
    names = list(info.class_names)
    unique_names = [
        f"{name} ({label})" if names.count(name) > 1 else name for label, name in enumerate(names)
    ]
    return info._replace(class_names=unique_names)


def _build_masked(cfg: CfgNode) -> MaskedBackbone:
    net = MaskedBackbone(source_of(cfg), Colours.from_config(cfg))
    _check_input(cfg)
    if cfg.MODEL.ACT_CHECKPOINT:
        net.backbone.recompute_blocks()
    return net


def _build_published(cfg: CfgNode) -> PublishedModel:
    """Build a model that needs no training: the published classifier, or zero-shot prompts."""
    model_cfg, names = cfg.MODEL, class_names(cfg)
    if model_cfg.HEAD == "published":
        labels = _published_labels(model_cfg.BACKBONE, _describe(source_of(cfg)).class_names, names)
        backbone = build_backbone(cfg, with_classifier=bool(names))
        backbone.drop_text_encoder()
        return PublishedModel(backbone, [], model_cfg.HEAD_ACT, labels)
    prompts = class_prompts(names, model_cfg.PROMPT_TEMPLATE, model_cfg.PROMPTS)
    logger.info(f"The prompts are {some_of(map(repr, prompts))}.")
    return PublishedModel(build_backbone(cfg), prompts, model_cfg.HEAD_ACT)


def _published_labels(
    backbone: str, published_names: Sequence[str], names: Sequence[str]
) -> Tensor | None:
    """Return the published classifier's label for each of `names`, or None for the same order."""
    if sorted(names) == sorted(published_names):
        if list(names) == list(published_names):
            return None
        return torch.tensor([published_names.index(name) for name in names])
    is_unnamed = list(published_names) == [str(label) for label in range(len(published_names))]
    if is_unnamed and len(names) == len(published_names):
        return None
    if not published_names:
        raise UserError(f"{backbone} has no classifier, so it cannot score {some_of(names)}.")
    if is_unnamed:
        raise UserError(
            f"{backbone} has {len(published_names)} classes without names, but {len(names)} names "
            f"were given: {some_of(names)}. Give a name for each of its labels, in their order."
        )
    raise UserError(
        f"{backbone} has the classes {some_of(published_names)}, so it cannot score "
        f"{some_of(names)}."
    )


def class_prompts(names: Sequence[str], template: str, pairs: Sequence[Sequence[Any]]) -> list[str]:
    """Return each class's sentence: from the (name, sentence) `pairs`, or else the template."""
    given = {str(name): sentence for name, sentence in pairs}
    if unknown := sorted(given.keys() - set(names)):
        raise UserError(
            f"MODEL.PROMPTS names {some_of(unknown)}; the classes are {some_of(names)}."
        )
    if len(names) < 2 or any(name.isdecimal() for name in set(names) - given.keys()):
        raise UserError(
            f"Matching text needs two or more classes with names, but they are {some_of(names)}. "
            "Set DATA.CLASS_FILE, or give each a sentence in MODEL.PROMPTS."
        )
    return [given.get(name) or template.replace("{}", _as_words(name)) for name in names]


def _as_words(name: str) -> str:
    """Turn a folder-style name, such as ApplyEyeMakeup or brush_hair, into lower-case words."""
    return name if " " in name else re.sub(r"_+|(?<=[a-z])(?=[A-Z])", " ", name).lower()
