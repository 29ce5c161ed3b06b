"""From the `MODEL.BACKBONE` keys to a model's spec and network."""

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
from slowvid.models.pretrained.networks import BackboneModel, Published, Tuned
from slowvid.models.pretrained.source import ModelSource, find_source
from slowvid.models.spec import ModelSpec, register_model
from slowvid.utils.errors import UserError, some_of

logger = logging.getLogger(__name__)

# One view, whose frames are spread over the video and resized once, as publishers' examples do.
_VIEWS = {
    "DATA.SAMPLING_RATE": 0,
    "DATA.USE_OFFSET_SAMPLING": True,
    "DATA.DECODING_SHORT_SIZE": 0,
    "TEST.NUM_ENSEMBLE_VIEWS": 1,
    "TEST.NUM_SPATIAL_CROPS": 1,
}
_MULTI_LABEL = {"DATA.MULTI_LABEL": True, "MODEL.HEAD_ACT": "sigmoid", "MODEL.LOSS_FUNC": "bce"}


def pretrained_spec(cfg: CfgNode) -> ModelSpec:
    source = source_of(cfg)
    own = _describe(source)
    defaults: dict[str, Any] = {
        **_VIEWS,
        **own.defaults,
        "MODEL.BACKBONE_REVISION": source.revision,
    }
    if task_traits(cfg).trains_heads_on_features:
        defaults["DATA.RANDOM_FLIP"] = False
    if own.has_final_norm and is_fine_tuned(cfg):
        defaults["MODEL.FINAL_NORM"] = True
    if cfg.MODEL.HEAD == "published" and own.class_names:
        defaults["MODEL.CLASS_NAMES"] = list(own.class_names)
        defaults |= _MULTI_LABEL if own.multi_label else {}
    return ModelSpec(
        own.input, defaults=defaults, trained_on=own.trained_on, seen_data=own.seen_data
    )


@register_model("Pretrained", pretrained_spec)
def build_pretrained(cfg: CfgNode) -> BackboneModel:
    keys = cfg.MODEL
    if is_used_as_published(cfg):
        return _build_published(cfg)
    if cfg.MASK.ENABLE:
        return _build_masked(cfg)
    backbone = build_backbone(cfg)
    if keys.TUNING != "frozen":
        backbone = backbone.for_tuning()
    if keys.FINAL_NORM:
        if not _describe(source_of(cfg)).has_final_norm:
            raise UserError(
                f"MODEL.FINAL_NORM needs a VideoMAE classifier with mean pooling, and "
                f"{keys.BACKBONE} is none. Leave the option unset."
            )
        backbone.keep_final_norm()
    # Few videos would spoil the statistics, and checkpoints leave them out.
    freeze_norms(backbone)
    if keys.TUNING == "frozen":
        backbone.requires_grad_(False)
    with short_model_errors(keys.BACKBONE):
        if keys.ACT_CHECKPOINT and keys.TUNING != "frozen":
            backbone.recompute_blocks()
        backbone.drop_text_encoder()
        if keys.TUNING == "lora":
            lora = keys.LORA
            add_adapters(backbone, lora.RANK, lora.ALPHA, lora.DROPOUT, lora.TARGETS)
    head = FeatureHead(backbone.width, options.classifier(cfg), keys.HEAD == "attentive")
    return Tuned(backbone, head)


def build_backbone(cfg: CfgNode, with_classifier: bool = False) -> Backbone:
    """Return it as it was published, in eval mode."""
    _check_input(cfg)
    return load_backbone(source_of(cfg), with_classifier)


def _check_input(cfg: CfgNode) -> None:
    source, data = source_of(cfg), cfg.DATA
    own = _describe(source)
    fixed = {} if own.takes_any_frames else {"NUM_FRAMES": own.input.num_frames}
    if not own.takes_any_size:
        fixed |= dict.fromkeys(("TRAIN_CROP_SIZE", "TEST_CROP_SIZE"), own.input.size)
    for key, value in fixed.items():
        if data[key] != value:
            raise UserError(f"DATA.{key} is {data[key]}, but {source.name} takes {value} alone.")


def load_backbone(source: ModelSource, with_classifier: bool = False) -> Backbone:
    with short_model_errors(source.name):
        return family_of(source)(source, with_classifier).eval()


def source_of(cfg: CfgNode) -> ModelSource:
    with short_model_errors(cfg.MODEL.BACKBONE):
        return find_source(cfg.MODEL.BACKBONE, cfg.MODEL.BACKBONE_REVISION, cfg.PROJECTS)


@functools.cache
def _describe(source: ModelSource) -> BackboneInfo:
    with short_model_errors(source.name):
        found = family_of(source).describe(source)
    names = list(found.class_names)
    # ImageNet has two kinds of crane.
    distinct = [f"{it} ({n})" if names.count(it) > 1 else it for n, it in enumerate(names)]
    return found._replace(class_names=distinct)


def _build_masked(cfg: CfgNode) -> MaskedBackbone:
    net = MaskedBackbone(source_of(cfg), Colours.from_config(cfg))
    _check_input(cfg)
    if cfg.MODEL.ACT_CHECKPOINT:
        net.backbone.recompute_blocks()
    return net


def _build_published(cfg: CfgNode) -> Published:
    keys, names = cfg.MODEL, class_names(cfg)
    if keys.HEAD == "published":
        labels = _own_labels(keys.BACKBONE, _describe(source_of(cfg)).class_names, names)
        backbone, texts = build_backbone(cfg, with_classifier=bool(names)), None
    else:
        sentences = _prompts(names, keys.PROMPT_TEMPLATE, keys.PROMPTS)
        logger.info(f"The prompts are {some_of(map(repr, sentences))}.")
        backbone, labels = build_backbone(cfg), None
        with short_model_errors(keys.BACKBONE):
            texts = backbone.embed_text(sentences)
    backbone.drop_text_encoder()
    return Published(backbone, texts, keys.HEAD_ACT, labels)


def _own_labels(backbone: str, own: Sequence[str], names: Sequence[str]) -> Tensor | None:
    """Return the classifier's label for each of `names`, or None if they are in its own order."""
    if sorted(names) == sorted(own):
        return None if list(names) == list(own) else torch.tensor([*map(own.index, names)])
    is_unnamed = list(own) == [str(label) for label in range(len(own))]
    if is_unnamed and len(names) == len(own):
        return None
    if not own:
        raise UserError(f"{backbone} has no classifier, so it cannot score {some_of(names)}.")
    if is_unnamed:
        raise UserError(
            f"{backbone} has {len(own)} classes without names, but {len(names)} names were given: "
            f"{some_of(names)}. Give a name for each of its labels, in their order."
        )
    raise UserError(
        f"{backbone} has the classes {some_of(own)}, so it cannot score {some_of(names)}."
    )


def _prompts(names: Sequence[str], template: str, pairs: Sequence[Sequence[Any]]) -> list[str]:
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
    """ApplyEyeMakeup and brush_hair are names of folders, not text that a model has read."""
    return name if " " in name else re.sub(r"_+|(?<=[a-z])(?=[A-Z])", " ", name).lower()
