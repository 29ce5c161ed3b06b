"""Loading pretrained encoders for training, and trained networks from checkpoints."""

import logging
from typing import Any

import torchvision

from slowvid.checkpoint import (
    load_strict,
    read_checkpoint,
    read_weights,
    saved_options_in,
    weights_in,
)
from slowvid.config import CfgNode, default_config
from slowvid.utils.errors import UserError

from .modeling.model import ReferringSegmenter, build_segmenter
from .modeling.resnet import ResNetStages
from .modeling.text import Bert

logger = logging.getLogger(__name__)


def load_encoders(model: ReferringSegmenter, cfg: CfgNode) -> None:
    """Load the pretrained weights of both ResNets and of BERT, as far as the config names any."""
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
    """Load an ImageNet classifier of torchvision or timm, without its last layer."""
    if source == "torchvision":
        source = torchvision.models.get_model_weights(f"resnet{resnet.depth}")["IMAGENET1K_V1"].url
    weights = {
        name: weight for name, weight in read_weights(source).items() if not name.startswith("fc.")
    }
    load_strict(resnet, weights, source)


def load_model(path: str, bert_path: str = "") -> tuple[ReferringSegmenter, CfgNode]:
    """Load a trained network.

    Args:
        path: A checkpoint of this project.
        bert_path: Where BERT's config and vocabulary are, if they have moved since training.

    Returns:
        The network, on the CPU and in eval mode, and a config with the checkpoint's `REFVOS.MODEL`
        options. Its `REFVOS.DATA.BLANK_FLOW` says whether the network was trained without motion.
        All other options have their defaults, because a saved config may name code to import.
    """
    checkpoint = read_checkpoint(path)
    saved = saved_options_in(checkpoint, path)
    options = {key: value for key, value in saved.items() if key.startswith("REFVOS.MODEL.")}
    if not options:
        raise UserError(f"{path} is not a checkpoint of text-based segmentation (projects/refvos).")
    trained_on_stills = str(saved.get("TRAIN.DATASET")).lower() == "refcoco"
    had_blank_flow = saved.get("REFVOS.DATA.BLANK_FLOW", False)
    options["REFVOS.DATA.BLANK_FLOW"] = trained_on_stills or had_blank_flow
    if bert_path:
        options["REFVOS.MODEL.TEXT.BERT_PATH"] = bert_path
    overrides: list[Any] = ["PROJECTS", [__package__]]
    for key, value in options.items():
        overrides += [key, value]
    cfg = default_config(overrides)
    if bert_path and cfg.REFVOS.MODEL.TEXT.ENCODER != "bert":
        raise UserError(f"The network in {path} has no BERT, so it has no use for {bert_path}.")
    model = build_segmenter(cfg)
    load_strict(model, weights_in(checkpoint), path)
    model.saved_options = saved
    return model.eval(), cfg
