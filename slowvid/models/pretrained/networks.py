"""The `VideoModel`s around a pretrained backbone: with a new head to train, or as published."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from slowvid.models.base import VideoModel, check_pathways
from slowvid.models.pretrained.backbone import Backbone
from slowvid.models.pretrained.head import FeatureHead
from slowvid.utils.errors import UserError


class BackboneModel(VideoModel):
    """Base class of the models around a pretrained backbone.

    To keep checkpoints small, the state dict omits the backbone's buffers and frozen parameters,
    which still have their published values. So freeze the backbone before passing it in.
    """

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone
        trained = {
            name for name, parameter in backbone.named_parameters() if parameter.requires_grad
        }
        #: Whether no parameter of the backbone is trained.
        self.is_frozen = not trained
        self._published = set(backbone.state_dict()) - trained
        self.register_state_dict_post_hook(_leave_out_published)
        self.register_load_state_dict_pre_hook(_put_back_published)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.is_frozen:
            self.backbone.eval()
        return self

    def feature_maps(self, pathways: Sequence[Tensor]) -> list[Tensor]:
        """Return `Backbone.forward`'s N x (1 + K) x D features, which have no spatial axes."""
        return [self.backbone.features_once(_frames_first(pathways))]

    def features(self, pathways: Sequence[Tensor], boxes: Tensor | None = None) -> Tensor:
        return self.feature_maps(pathways)[0][:, 0]


class TunedModel(BackboneModel):
    """A backbone with a new head. The backbone is frozen, adapted with LoRA, or fine-tuned."""

    head: FeatureHead

    def __init__(self, backbone: Backbone, head: FeatureHead) -> None:
        super().__init__(backbone)
        self.head = head
        self._depths = {} if self.is_frozen else backbone.depths()
        self.num_layers = max(self._depths.values(), default=0)

    def layer_id(self, parameter_name: str) -> int:
        name = parameter_name.removeprefix("backbone.network.")
        return self._depths.get(name, self.num_layers + 1)


class PublishedModel(BackboneModel):
    """Classifies without any training: with the published classifier, or zero-shot with text.

    Args:
        backbone: The pretrained backbone.
        prompts: A sentence for each class. If it is empty, the published classifier is used.
        activation: "softmax" or "sigmoid". Any other value leaves the logits unchanged.
        labels: The published classifier's label for each output, or None to keep its order.
    """

    #: The embeddings of the prompts, once `runtime.text.embed_prompts` has computed them.
    texts: Tensor | None
    labels: Tensor | None

    def __init__(
        self,
        backbone: Backbone,
        prompts: Sequence[str],
        activation: str,
        labels: Tensor | None = None,
    ) -> None:
        super().__init__(backbone.requires_grad_(False))
        self.prompts = prompts
        self.register_buffer("texts", None, persistent=False)
        self.register_buffer("labels", labels, persistent=False)
        activations = {"softmax": nn.Softmax(1), "sigmoid": nn.Sigmoid()}
        self.activation = activations.get(activation, nn.Identity())

    def forward(
        self,
        pathways: Sequence[Tensor],
        boxes: Tensor | None = None,
        inputs: Mapping[str, Tensor] | None = None,
    ) -> Tensor:
        clips = _frames_first(pathways)
        if self.prompts:
            texts = self.backbone.embed_text(self.prompts) if self.texts is None else self.texts
            logits = self.backbone.match(clips, texts)
        else:
            logits = self.backbone.classify(clips)
        if self.labels is not None:
            logits = logits.index_select(1, self.labels)
        return self.activation(logits.to(torch.float32))


def _frames_first(pathways: Sequence[Tensor]) -> Tensor:
    """Turn the single N x C x T x H x W pathway into N x T x C x H x W."""
    check_pathways(pathways, 1)
    return pathways[0].transpose(1, 2)


def _leave_out_published(net: BackboneModel, state: dict[str, Any], prefix: str, _: Any) -> None:
    for name in net._published:
        state.pop(f"{prefix}backbone.{name}", None)


def _put_back_published(net: BackboneModel, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """Before loading, fill in the backbone's entries that `_leave_out_published` omitted.

    A checkpoint with only a head leaves the whole backbone unchanged, so a probe's checkpoint can
    start fine-tuning.
    """
    if not isinstance(net, PublishedModel) and f"{prefix}head.centre" not in state:
        return  # This is another model's checkpoint, whose missing keys must be reported.
    if any(f"{prefix}backbone.{name}" in state for name in net._published):
        raise UserError(
            "This checkpoint changes parts of the backbone that MODEL.TUNING leaves as published, "
            "so new checkpoints would lose those changes. Load it with MODEL.TUNING full."
        )
    has_backbone = any(name.startswith(f"{prefix}backbone.") for name in state)
    for name, value in net.backbone.state_dict().items():
        if name in net._published or not has_backbone:
            state.setdefault(f"{prefix}backbone.{name}", value)
