"""A zero-shot classifier from `MODEL.PROMPTS`, which is added to the head that the labels train."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from slowvid.config import CfgNode
from slowvid.config.defaults.models import class_names
from slowvid.models.pretrained.build import build_backbone, class_prompts
from slowvid.runtime.text import embed_sentences

#: The weights on the standardised zero-shot logits among which a run chooses.
PROMPT_WEIGHTS = (0.0, 0.25, 0.5, 1.0, 2.0, 4.0)


class PromptClassifier(nn.Module):
    """A fixed linear classifier that compares a clip's feature with each class's sentence.

    It reads the same input as the head's linear layer, so the two can be added up into one layer.
    The saved model is then an ordinary head, which needs no text encoder.

    Args:
        projection: The head's linear layer, whose shape this classifier gets.
    """

    weight: Tensor
    bias: Tensor
    #: The factor on this classifier that has been chosen.
    chosen_weight: Tensor

    def __init__(self, projection: nn.Linear) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros_like(projection.weight))
        self.register_buffer("bias", torch.zeros_like(projection.bias))
        self.register_buffer("chosen_weight", torch.zeros(()))

    def embed(self, cfg: CfgNode) -> None:
        """Set each class's weights to the normalised embedding of its sentence."""
        sentences = class_prompts(class_names(cfg), cfg.MODEL.PROMPT_TEMPLATE, cfg.MODEL.PROMPTS)
        texts = functional.normalize(embed_sentences(build_backbone(cfg), sentences, cfg))
        # The clip's feature comes first in the layer's input. What all sentences have in common
        # says nothing about the class.
        self.weight[:, : texts.shape[1]] = texts - texts.mean(0)

    def standardise_by(self, inputs: Tensor, feature_scale: Tensor) -> None:
        """Give the logits a mean of 0 and a standard deviation of 1 on the training videos.

        Args:
            inputs: N x width, the input of the head's linear layer for the training videos.
            feature_scale: The D factors by which the head has standardised the clip's feature.
        """
        self.weight[:, : len(feature_scale)] /= feature_scale
        variance, mean = torch.var_mean(inputs @ self.weight.T, dim=0, correction=0)
        std = variance.mean().sqrt().clamp_min(1e-6)
        self.weight /= std
        self.bias.copy_(-mean / std)

    def added_to(self, projection: nn.Linear, factor: float | Tensor) -> dict[str, Tensor]:
        """Return the head's state dict entries for `projection` plus `factor` times this."""
        return {
            "projection.weight": projection.weight + factor * self.weight,
            "projection.bias": projection.bias + factor * self.bias,
        }
