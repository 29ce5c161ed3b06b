"""A backbone with a head to train, and one that scores as it was published."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from slowvid.models.base import VideoModel, check_pathways
from slowvid.models.pretrained.backbone import Backbone
from slowvid.models.pretrained.head import FeatureHead
from slowvid.utils.errors import UserError


class BackboneModel(VideoModel):
    """Its state dict leaves out all of a backbone that is frozen when it is built, or adapted."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone
        trained = {name for name, it in backbone.named_parameters() if it.requires_grad}
        #: Whether its features are still the publisher's.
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
        """They are `Backbone.forward`'s, and so have no places in the picture."""
        return [self.backbone(_frames_first(pathways))]

    def features(self, pathways: Sequence[Tensor], boxes: Tensor | None = None) -> Tensor:
        return self.feature_maps(pathways)[0][:, 0]


class Tuned(BackboneModel):
    head: FeatureHead

    def __init__(self, backbone: Backbone, head: FeatureHead) -> None:
        super().__init__(backbone)
        self.head = head
        self._depths = {} if self.is_frozen else backbone.depths()
        self.num_layers = max(self._depths.values(), default=0)

    def layer_id(self, parameter_name: str) -> int:
        return self._depths.get(
            parameter_name.removeprefix("backbone.network."), self.num_layers + 1
        )


class Published(BackboneModel):
    """Scores by the backbone's own classifier, or else by how well a clip matches `texts`.

    `labels` gives the backbone's own label for each output, if they come in another order.
    """

    texts: Tensor | None
    labels: Tensor | None

    def __init__(
        self,
        backbone: Backbone,
        texts: Tensor | None,
        activation: str,
        labels: Tensor | None = None,
    ) -> None:
        super().__init__(backbone.requires_grad_(False))
        self.register_buffer("texts", texts, persistent=False)
        self.register_buffer("labels", labels, persistent=False)
        self.activation = {"softmax": nn.Softmax(1), "sigmoid": nn.Sigmoid()}.get(
            activation, nn.Identity()
        )

    def forward(self, pathways: Sequence[Tensor], boxes: Tensor | None = None) -> Tensor:
        clips, backbone = _frames_first(pathways), self.backbone
        logits = (
            backbone.classify(clips) if self.texts is None else backbone.match(clips, self.texts)
        )
        if self.labels is not None:
            logits = logits.index_select(1, self.labels)
        return self.activation(logits.to(torch.float32))


def _frames_first(pathways: Sequence[Tensor]) -> Tensor:
    check_pathways(pathways, 1)
    return pathways[0].transpose(1, 2)


def _leave_out_published(net: BackboneModel, state: dict[str, Any], prefix: str, _: Any) -> None:
    for name in net._published:
        state.pop(f"{prefix}backbone.{name}", None)


def _put_back_published(net: BackboneModel, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """A file with a head alone leaves any backbone as it is, so a probe can start fine-tuning."""
    if not isinstance(net, Published) and f"{prefix}head.centre" not in state:
        return  # Some other model's file, which must not seem to fit.
    if any(f"{prefix}backbone.{name}" in state for name in net._published):
        raise UserError(
            "These weights change parts of the backbone that MODEL.TUNING leaves as published, and "
            "that its checkpoints would lose. Use them with MODEL.TUNING full."
        )
    has_backbone = any(name.startswith(f"{prefix}backbone.") for name in state)
    for name, value in net.backbone.state_dict().items():
        if name in net._published or not has_backbone:
            state.setdefault(f"{prefix}backbone.{name}", value)
