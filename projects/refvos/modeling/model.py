"""The whole network of "Modeling Motion with Multi-Modal Features" (Zhao et al., CVPR 2022)."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn

from slowvid.checkpoint import IMAGENET_MEAN, IMAGENET_STD
from slowvid.config import CfgNode
from slowvid.models import BatchNorm
from slowvid.utils.tensors import constant

from .layers import Context, GuidedFusion, PixelEmbedding, conv, conv_norm_relu, resize
from .resnet import ResNetStages
from .text import Bert, SmallEncoder, TextEncoder
from .transformer import VideoTransformer

_DECODED_STAGES = (2, 1, 0)


class Embeddings(NamedTuple):
    """What the alignment losses compare. The vectors are not yet of unit length."""

    appearance: Tensor  # N x D x H / 4 x W / 4
    motion: Tensor  # The same.
    sentence: Tensor  # N x D


class ReferringSegmenter(nn.Module):
    def __init__(
        self,
        appearance: ResNetStages,
        motion: ResNetStages,
        text: TextEncoder,
        transformer: VideoTransformer,
        *,
        width: int,
        dilations: Sequence[int],
        context_dropout: float,
        align_width: int,
    ) -> None:
        super().__init__()
        self.appearance, self.motion, self.text = appearance, motion, text
        self.appearance_context = Context(appearance.widths[-1], width, dilations, context_dropout)
        self.motion_context = Context(motion.widths[-1], width, dilations, context_dropout)
        self.word_projection = nn.Sequential(nn.Linear(text.width, width), BatchNorm(width))
        self.transformer = transformer
        self.decoder = nn.ModuleList(
            GuidedFusion(appearance.widths[stage], motion.widths[stage], width)
            for stage in _DECODED_STAGES
        )
        self.head = nn.Sequential(conv_norm_relu(width, width, 3), conv(width, 1, 1))
        self.appearance_embedding = PixelEmbedding(width, len(self.decoder), align_width)
        self.motion_embedding = PixelEmbedding(width, len(self.decoder), align_width)
        self.sentence_embedding = nn.Linear(text.width, align_width)

    def forward(
        self, frames: Tensor, flows: Tensor, sentences: Sequence[str], with_embeddings: bool = False
    ) -> Tensor | tuple[Tensor, Embeddings]:
        """Return N x H x W logits for the last frame of each clip.

        `frames` and their flow pictures are uint8 RGB, N x T x H x W x 3.
        """
        clips = frames.shape[:2]
        tokens, is_word = self.text(sentences)
        words = self.word_projection(tokens.flatten(0, 1)).unflatten(0, is_word.shape)
        appearance, motion = self.appearance(_normalise(frames)), self.motion(_normalise(flows))
        state = self.transformer(
            self.appearance_context(appearance[-1]).unflatten(0, clips),
            self.motion_context(motion[-1]).unflatten(0, clips),
            words,
            is_word,
        )
        levels = []
        for fusion, stage in zip(self.decoder, _DECODED_STAGES, strict=True):
            targets = [stream[stage].unflatten(0, clips)[:, -1] for stream in (appearance, motion)]
            state, *streams = fusion(state, *targets, words[:, 0])
            levels.append(streams)
        logits = resize(self.head(state).float(), frames.shape[2:4])[:, 0]
        if not with_embeddings:
            return logits
        of_appearance, of_motion = zip(*levels, strict=True)
        return logits, Embeddings(
            self.appearance_embedding(of_appearance),
            self.motion_embedding(of_motion),
            self.sentence_embedding(tokens[:, 0]),
        )


def build_segmenter(cfg: CfgNode) -> ReferringSegmenter:
    """Return the configured network, with random weights."""
    keys = cfg.REFVOS.MODEL
    small, layers = keys.TEXT.SMALL, keys.TRANSFORMER
    text: TextEncoder
    if keys.TEXT.ENCODER == "bert":
        text = Bert(keys.TEXT.BERT_PATH, keys.TEXT.MAX_TOKENS)
    else:
        text = SmallEncoder(small.WIDTH, small.LAYERS, small.HEADS, keys.TEXT.MAX_TOKENS)
    return ReferringSegmenter(
        ResNetStages(keys.APPEARANCE.DEPTH, keys.APPEARANCE.WIDTH, "later_blocks"),
        ResNetStages(keys.MOTION.DEPTH, keys.MOTION.WIDTH, "first_conv"),
        text,
        VideoTransformer(keys.WIDTH, layers.LAYERS, layers.HEADS, layers.MLP_WIDTH, layers.DROPOUT),
        width=keys.WIDTH,
        dilations=keys.ASPP.DILATIONS,
        context_dropout=keys.ASPP.DROPOUT,
        align_width=keys.ALIGN_WIDTH,
    )


def _normalise(clips: Tensor) -> Tensor:
    """Map uint8 N x T x H x W x 3 to NT x 3 x H x W, with the channels still last in memory."""
    pictures = clips.flatten(0, 1).float()
    # Tiled along a row: arithmetic that broadcasts over only three values is slow on the CPU.
    rows, width = pictures.flatten(2), pictures.shape[2]
    mean = 255 * constant(IMAGENET_MEAN, rows.device).tile(width)
    std = 255 * constant(IMAGENET_STD, rows.device).tile(width)
    return ((rows - mean) / std).view_as(pictures).permute(0, 3, 1, 2)
