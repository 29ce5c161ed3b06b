"""Any image model of timm, applied frame by frame."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from slowvid.models.pretrained.backbone import Backbone, BackboneInfo, with_mean
from slowvid.models.pretrained.labels import names_by_label
from slowvid.models.pretrained.source import ModelSource
from slowvid.models.spec import InputSpec
from slowvid.utils.errors import UserError


class Timm(Backbone):
    """A clip's feature is the mean, over the frames, of the input of timm's classifier."""

    model_types = ("timm",)

    def __init__(self, source: ModelSource, with_classifier: bool = False) -> None:
        import timm

        super().__init__(source)
        # Keep the saved classifier: with another `num_classes`, timm would ignore missing weights.
        self.network = timm.create_model(f"local-dir:{source.with_weights()}", pretrained=True)
        self.width = self.network.head_hidden_size

    @classmethod
    def describe(cls, source: ModelSource) -> BackboneInfo:
        from timm.data import resolve_data_config

        config = source.config
        data = resolve_data_config(pretrained_cfg=config["pretrained_cfg"])
        channels, size, width = data["input_size"]
        is_supported = (
            data["interpolation"] in ("bilinear", "bicubic") and data["crop_mode"] != "border"
        )
        if not is_supported or (channels, width) != (3, size):
            raise UserError(f"slowvid cannot resize as timm does for {source.name}.")
        model_input = InputSpec(
            size=size,
            short_side=max(math.floor(size / data["crop_pct"]), size),
            mean=data["mean"],
            std=data["std"],
            interpolation=f"{data['interpolation']}_antialiased",
            keep_aspect=data["crop_mode"] != "squash",
            crop_rounding="even",
        )
        any_size = not config["pretrained_cfg"].get("fixed_input_size")
        return BackboneInfo(
            model_input,
            takes_any_frames=True,
            takes_any_size=any_size,
            class_names=_class_names(config),
        )

    def forward(self, clips: Tensor) -> Tensor:
        return with_mean(self.frame_by_frame(self._embed_frames, clips))

    def classify(self, clips: Tensor) -> Tensor:
        return self.frame_by_frame(self._classify_frames, clips).mean(1)

    def _embed_frames(self, frames: Tensor) -> Tensor:
        return self.network.forward_head(self.network.forward_features(frames), pre_logits=True)

    def _classify_frames(self, frames: Tensor) -> Tensor:
        return self.network(frames)

    def depths(self) -> dict[str, int]:
        from timm.models import group_parameters

        groups: Any = group_parameters(self.network, self.network.group_matcher(), reverse=True)
        # timm's last group is the head.
        return {name: depth for name, depth in groups.items() if depth < max(groups.values())}

    def recompute_blocks(self) -> None:
        self.network.set_grad_checkpointing()


def _class_names(config: dict[str, Any]) -> Sequence[str]:
    from timm.data import ImageNetInfo, infer_imagenet_subset

    names = config.get("label_names")
    count = config.get("num_classes", config["pretrained_cfg"].get("num_classes", 0))
    if not names:
        imagenet_subset = infer_imagenet_subset({"num_classes": count})
        if imagenet_subset:
            return list(ImageNetInfo(imagenet_subset).label_descriptions())
    return names_by_label(count, names) if count else []
