"""Pretrained encoders, and trained networks out of checkpoints."""

import itertools
import logging

import torchvision

from slowvid.checkpoint import load_strict, read_checkpoint, read_weights, weights_in
from slowvid.config import CfgNode, default_config, values_in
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
    saved = values_in(content["cfg"], path) if isinstance(content.get("cfg"), str) else {}
    if not (keys := {k: v for k, v in saved.items() if k.startswith("REFVOS.MODEL.")}):
        raise UserError(f"{path} is not a checkpoint of text-based segmentation (projects/refvos).")
    is_of_stills = str(saved.get("TRAIN.DATASET")).lower() == "refcoco"
    keys["REFVOS.DATA.BLANK_FLOW"] = is_of_stills or saved.get("REFVOS.DATA.BLANK_FLOW", False)
    keys |= {"REFVOS.MODEL.TEXT.BERT_PATH": bert_path} if bert_path else {}
    cfg = default_config(["PROJECTS", [__package__], *itertools.chain(*keys.items())])
    if bert_path and cfg.REFVOS.MODEL.TEXT.ENCODER != "bert":
        raise UserError(f"The network in {path} has no BERT, so it has no use for {bert_path}.")
    model = build_segmenter(cfg)
    load_strict(model, weights_in(content), path)
    return model.eval(), cfg
