"""The whole network of "Modeling Motion with Multi-Modal Features" (Zhao et al., CVPR 2022)."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn

from slowvid.checkpoint import IMAGENET_MEAN, IMAGENET_STD
from slowvid.config import CfgNode
from slowvid.models import BatchNorm
from slowvid.utils.tensors import constant

from .layers import AsppContext, GuidedFusion, PixelEmbedding, conv, conv_norm_relu, resize
from .resnet import ResNetStages
from .text import Bert, SmallEncoder, TextEncoder
from .transformer import VideoTransformer

# The ResNet stages that the decoder fuses, from coarse to fine.
_DECODED_STAGES = (2, 1, 0)


class Embeddings(NamedTuple):
    """What the alignment losses compare. The vectors are not yet of unit length."""

    appearance: Tensor  # N x D x H / 4 x W / 4
    motion: Tensor  # N x D x H / 4 x W / 4
    sentence: Tensor  # N x D


class ReferringSegmenter(nn.Module):
    """Segments the object that a sentence describes, in the last frame of a short clip.

    Args:
        appearance: The encoder of the RGB frames.
        motion: The encoder of the flow images.
        text: The encoder of the sentence.
        transformer: Mixes the three encoders' outputs, across modalities and across time.
        width: The channels of the transformer's tokens and of the decoder.
        dilations: The dilation rates of the ASPP block after each ResNet.
        context_dropout: The dropout probability in the ASPP blocks.
        align_width: The size of the embeddings that the alignment losses compare.
    """

    #: The config options of the checkpoint that `load_model` read, for `Runner.as_saved`.
    saved_options: Mapping[str, Any] = {}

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
        self.appearance_context = AsppContext(
            appearance.widths[-1], width, dilations, context_dropout
        )
        self.motion_context = AsppContext(motion.widths[-1], width, dilations, context_dropout)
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
        """Predict a mask for the last frame of each clip.

        Args:
            frames: uint8 RGB, N x T x H x W x 3.
            flows: The frames' flow images, with the same dtype and shape.
            sentences: N sentences.
            with_embeddings: Whether to return the embeddings for the alignment losses too.

        Returns:
            The mask logits, N x H x W. With `with_embeddings`, a tuple of those and `Embeddings`.
        """
        batch_and_time = frames.shape[:2]
        tokens, is_word = self.text(sentences)
        words = self.word_projection(tokens.flatten(0, 1)).unflatten(0, is_word.shape)
        appearance_stages = self.appearance(_normalise(frames))
        motion_stages = self.motion(_normalise(flows))
        state = self.transformer(
            self.appearance_context(appearance_stages[-1]).unflatten(0, batch_and_time),
            self.motion_context(motion_stages[-1]).unflatten(0, batch_and_time),
            words,
            is_word,
        )
        appearance_levels, motion_levels = [], []
        for fusion, stage in zip(self.decoder, _DECODED_STAGES, strict=True):
            # The decoder sees only the last frame. Token 0, [CLS], stands for the sentence.
            appearance = appearance_stages[stage].unflatten(0, batch_and_time)[:, -1]
            motion = motion_stages[stage].unflatten(0, batch_and_time)[:, -1]
            state, appearance, motion = fusion(state, appearance, motion, words[:, 0])
            appearance_levels.append(appearance)
            motion_levels.append(motion)
        logits = resize(self.head(state).float(), frames.shape[2:4])[:, 0]
        if not with_embeddings:
            return logits
        return logits, Embeddings(
            self.appearance_embedding(appearance_levels),
            self.motion_embedding(motion_levels),
            self.sentence_embedding(tokens[:, 0]),
        )


def build_segmenter(cfg: CfgNode) -> ReferringSegmenter:
    """Return the configured network, with random weights."""
    options = cfg.REFVOS.MODEL
    small, layers = options.TEXT.SMALL, options.TRANSFORMER
    text: TextEncoder
    if options.TEXT.ENCODER == "bert":
        text = Bert(options.TEXT.BERT_PATH, options.TEXT.MAX_TOKENS)
    else:
        text = SmallEncoder(small.WIDTH, small.LAYERS, small.HEADS, options.TEXT.MAX_TOKENS)
    return ReferringSegmenter(
        ResNetStages(options.APPEARANCE.DEPTH, options.APPEARANCE.WIDTH, "later_blocks"),
        ResNetStages(options.MOTION.DEPTH, options.MOTION.WIDTH, "first_conv"),
        text,
        VideoTransformer(
            options.WIDTH, layers.LAYERS, layers.HEADS, layers.MLP_WIDTH, layers.DROPOUT
        ),
        width=options.WIDTH,
        dilations=options.ASPP.DILATIONS,
        context_dropout=options.ASPP.DROPOUT,
        align_width=options.ALIGN_WIDTH,
    )


def _normalise(clips: Tensor) -> Tensor:
    """Map uint8 N x T x H x W x 3 to ImageNet-normalised NT x 3 x H x W, channels-last."""
    images = clips.flatten(0, 1).float()
    # The mean and std are tiled along a row, as broadcasting only three values is slow on the CPU.
    rows, width = images.flatten(2), images.shape[2]
    mean = 255 * constant(IMAGENET_MEAN, rows.device).tile(width)
    std = 255 * constant(IMAGENET_STD, rows.device).tile(width)
    return ((rows - mean) / std).view_as(images).permute(0, 3, 1, 2)
