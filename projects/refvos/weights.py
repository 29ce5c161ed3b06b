"""Pretrained encoders, and trained networks out of checkpoints."""

import logging

import torchvision

from slowvid.checkpoint import load_strict, read_checkpoint, read_weights
from slowvid.checkpoint.weights import weights_in
from slowvid.config import CfgNode
from slowvid.config.loading import build_config
from slowvid.config.sources import override_settings, text_settings
from slowvid.utils.errors import UserError

from .modeling.model import ReferringSegmenter, build_segmenter
from .modeling.resnet import ResNetStages
from .modeling.text import Bert

logger = logging.getLogger(__name__)


def load_encoders(model: ReferringSegmenter, cfg: CfgNode) -> None:
    for stream, resnet in (("APPEARANCE", model.appearance), ("MOTION", model.motion)):
        if source := cfg.REFVOS.MODEL[stream].WEIGHTS_PATH:
            try:
                load_resnet(resnet, source)
            except UserError as error:
                raise UserError(f"REFVOS.MODEL.{stream}.WEIGHTS_PATH: {error}") from None
            logger.info(f"The {stream.lower()} encoder starts from {source}.")
    if isinstance(model.text, Bert):
        model.text.load_pretrained()
        logger.info(f"The text encoder starts from {model.text.source}.")


def load_resnet(resnet: ResNetStages, source: str) -> None:
    """Load an ImageNet classifier of torchvision or timm, less its last layer."""
    if source == "torchvision":
        source = torchvision.models.get_model_weights(f"resnet{resnet.depth}")["IMAGENET1K_V1"].url
    weights = {k: v for k, v in read_weights(source).items() if not k.startswith("fc.")}
    load_strict(resnet, weights, source)


def load_model(path: str, bert_path: str = "") -> tuple[ReferringSegmenter, CfgNode]:
    """Return a checkpoint's network in eval mode, and a config with its `REFVOS.MODEL` keys.

    `REFVOS.DATA.BLANK_FLOW` says whether it was trained without motion. Nothing else is taken from
    the saved config, which may name code to import. `bert_path` replaces the place of BERT's
    vocabulary.
    """
    content = read_checkpoint(path)
    saved = text_settings(content["cfg"], path) if isinstance(content.get("cfg"), str) else []
    if not (settings := [it for it in saved if it.key.startswith("REFVOS.MODEL.")]):
        raise UserError(f"{path} is not a checkpoint of text-based segmentation (projects/refvos).")
    settings += [it for it in saved if it.key == "REFVOS.DATA.BLANK_FLOW"]
    if any(it.key == "TRAIN.DATASET" and it.text.lower() == "refcoco" for it in saved):
        settings += override_settings(["REFVOS.DATA.BLANK_FLOW", True])
    moved = ["REFVOS.MODEL.TEXT.BERT_PATH", bert_path] if bert_path else []
    cfg = build_config([*settings, *override_settings(["PROJECTS", [__package__], *moved])])
    if bert_path and cfg.REFVOS.MODEL.TEXT.ENCODER != "bert":
        raise UserError(f"The network in {path} has no BERT, so it has no use for {bert_path}.")
    model = build_segmenter(cfg)
    load_strict(model, weights_in(content), path)
    return model.eval(), cfg
