"""Embedding sentences with a backbone's text encoder, for search and zero-shot classification."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from slowvid.config import CfgNode
from slowvid.models.pretrained.backbone import Backbone, short_model_errors
from slowvid.models.pretrained.networks import PublishedModel
from slowvid.runtime.runner import Item, Runner


def embed_sentences(backbone: Backbone, sentences: Sequence[str], cfg: CfgNode) -> Tensor:
    """Return a float32 embedding for each of K sentences, K x D.

    A few sentences take little time, so they are embedded in float32 on the CPU. Every command
    then compares videos with the same embeddings, on whatever device it runs the video encoder.
    """
    name = backbone.source.name
    runner = Runner(backbone, cfg, torch.device("cpu"), torch.float32, name="the text encoder")
    with short_model_errors(name):
        return runner.run_unbatched(lambda: backbone.embed_text(sentences), Item(name, {}))


def embed_prompts(net: nn.Module, cfg: CfgNode) -> None:
    """If `net` is a zero-shot classifier, embed its prompts once and free its text encoder."""
    if isinstance(net, PublishedModel) and net.prompts:
        net.texts = embed_sentences(net.backbone, net.prompts, cfg)
        net.backbone.drop_text_encoder()
