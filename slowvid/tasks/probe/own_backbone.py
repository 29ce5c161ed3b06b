"""A model that slowvid trained, as a backbone. It is a family like those in `models/pretrained`."""

import os

import torch
from torch import Tensor

from slowvid.config.fingerprint import select
from slowvid.datasets.identity.seen import seen_by
from slowvid.models import InputSpec, VideoModel, pack_pathways, pathway_alpha
from slowvid.models.pretrained.backbone import Backbone, BackboneInfo, with_pooled
from slowvid.models.pretrained.masked import MaskedBackbone
from slowvid.models.pretrained.networks import BackboneModel
from slowvid.models.pretrained.source import OWN, ModelSource
from slowvid.tasks.loaded_model import LoadedModel, load_trained
from slowvid.utils.errors import UserError

_SAMPLING_KEYS = ("DATA.SAMPLING_RATE", "DATA.TARGET_FPS", "DATA.DECODING_SHORT_SIZE")


class OwnBackbone(Backbone):
    model_types = (OWN,)

    def __init__(self, source: ModelSource, with_classifier: bool = False) -> None:
        super().__init__(source)
        trained = _load(source)
        # Pre-training wraps the encoder that it trains.
        found = (it for it in trained.net.modules() if isinstance(it, VideoModel))
        if (network := next(found, None)) is None:
            raise UserError(f"{source.name} holds no VideoModel, so it gives no features.")
        self.network, self.alpha = network, pathway_alpha(trained.cfg)
        size = trained.cfg.DATA.TRAIN_CROP_SIZE
        with torch.no_grad():
            self.width = self(torch.zeros(1, trained.cfg.DATA.NUM_FRAMES, 3, size, size)).shape[2]

    @classmethod
    def describe(cls, source: ModelSource) -> BackboneInfo:
        trained = _load(source)
        facts, data, views = trained.facts, trained.cfg.DATA, trained.views
        # A data set that gave it blue first has to be undone for one that gives red first.
        order = -1 if views.bgr else 1
        own = InputSpec(
            num_frames=data.NUM_FRAMES,
            size=data.TRAIN_CROP_SIZE,
            short_side=max(data.TRAIN_JITTER_SCALES[0], data.TRAIN_CROP_SIZE),
            mean=data.MEAN[::order],
            std=data.STD[::order],
            interpolation=data.INTERPOLATION,
            keep_aspect=data.KEEP_ASPECT,
            crop_rounding=data.CROP_ROUNDING,
        )
        defaults = select(facts.values, _SAMPLING_KEYS)
        if trained.cfg.MASK.ENABLE and trained.cfg.MODEL.BACKBONE:
            defaults["DATA.SAMPLING_RATE"] = 0  # It stands in for the published one.
        defaults["DATA.REVERSE_INPUT_CHANNEL"] = views.bgr != data.REVERSE_INPUT_CHANNEL
        if facts.run and os.path.isdir(os.path.join(facts.run, "splits")):
            defaults["DATA.SPLIT_RUN_DIR"] = facts.run
        return BackboneInfo(own, defaults=defaults, seen_data=seen_by(facts))

    def for_tuning(self) -> Backbone:
        if not isinstance(self.network, MaskedBackbone):
            raise UserError(
                f"{self.source.name} is slowvid's own, and serves as a frozen backbone only. To "
                "fine-tune it, take its config and name it in TRAIN.CHECKPOINT_FILE_PATH."
            )
        return self.network.without_decoder().requires_grad_(True)

    def forward(self, clips: Tensor) -> Tensor:
        if isinstance(self.network, BackboneModel):
            return self.network.backbone(clips)
        pool = self.network.head.pool
        maps = self.network.feature_maps(pack_pathways(clips.transpose(1, 2), self.alpha))
        count = min(it.shape[2] for it in maps)
        parts = zip(*(it.tensor_split(count, dim=2) for it in maps), strict=True)
        steps = torch.stack([pool(part, None).mean(1) for part in parts], dim=1)
        return with_pooled(pool(maps, None).mean(1), steps)


def _load(source: ModelSource) -> LoadedModel:
    overrides = ["PROJECTS", list(source.projects)] if source.projects else []
    trained = load_trained(source.path, overrides=overrides)
    trained.require("features")
    return trained
