"""Using a checkpoint that slowvid trained as `MODEL.BACKBONE`."""

import os

import torch
from torch import Tensor

from slowvid.config.fingerprint import select
from slowvid.datasets.identity.seen import seen_by
from slowvid.models import InputSpec, VideoModel, pack_pathways, pathway_alpha
from slowvid.models.pretrained.backbone import Backbone, BackboneInfo, with_pooled
from slowvid.models.pretrained.masked import MaskedBackbone
from slowvid.models.pretrained.networks import BackboneModel
from slowvid.models.pretrained.source import SLOWVID_MODEL_TYPE, ModelSource
from slowvid.tasks.loaded_model import LoadedModel, load_trained
from slowvid.utils.errors import UserError

_SAMPLING_OPTIONS = ("DATA.SAMPLING_RATE", "DATA.TARGET_FPS", "DATA.DECODING_SHORT_SIZE")


class CheckpointBackbone(Backbone):
    """A backbone family like those in `models/pretrained`, here because loading needs a task."""

    model_types = (SLOWVID_MODEL_TYPE,)

    def __init__(self, source: ModelSource, with_classifier: bool = False) -> None:
        super().__init__(source)
        trained = _load(source)
        # A pre-training task's network wraps the encoder, so look for the outermost VideoModel.
        models = [module for module in trained.net.modules() if isinstance(module, VideoModel)]
        if not models:
            raise UserError(f"{source.name} holds no VideoModel, so it gives no features.")
        self.network = models[0]
        self.alpha = pathway_alpha(trained.cfg)
        size = trained.cfg.DATA.TRAIN_CROP_SIZE
        with torch.no_grad():
            self.width = self(torch.zeros(1, trained.cfg.DATA.NUM_FRAMES, 3, size, size)).shape[2]

    @classmethod
    def describe(cls, source: ModelSource) -> BackboneInfo:
        """Return the input that the checkpoint was trained on, and the videos that it has seen."""
        trained = _load(source)
        metadata, data, views = trained.metadata, trained.cfg.DATA, trained.views
        # The training set may have had BGR frames, but a backbone is given RGB frames.
        mean, std = (data.MEAN[::-1], data.STD[::-1]) if views.bgr else (data.MEAN[:], data.STD[:])
        input_spec = InputSpec(
            num_frames=data.NUM_FRAMES,
            size=data.TRAIN_CROP_SIZE,
            short_side=max(data.TRAIN_JITTER_SCALES[0], data.TRAIN_CROP_SIZE),
            mean=mean,
            std=std,
            interpolation=data.INTERPOLATION,
            keep_aspect=data.KEEP_ASPECT,
            crop_rounding=data.CROP_ROUNDING,
        )
        defaults = select(metadata.values, _SAMPLING_OPTIONS)
        if trained.cfg.MASK.ENABLE and trained.cfg.MODEL.BACKBONE:
            # It replaces the published backbone that it continued, whose clips span whole videos.
            defaults["DATA.SAMPLING_RATE"] = 0
        else:  # The network knows dark videos as it saw them in training.
            defaults["DATA.BRIGHTEN"] = data.BRIGHTEN
        defaults["DATA.REVERSE_INPUT_CHANNEL"] = views.bgr != data.REVERSE_INPUT_CHANNEL
        if metadata.run and os.path.isdir(os.path.join(metadata.run, "splits")):
            defaults["DATA.SPLIT_RUN_DIR"] = metadata.run
        return BackboneInfo(input_spec, defaults=defaults, seen_data=seen_by(metadata))

    def for_tuning(self) -> Backbone:
        """Return a trainable backbone, which only masked pre-training of a published one gives."""
        if not isinstance(self.network, MaskedBackbone):
            raise UserError(
                f"{self.source.name} is a slowvid checkpoint, which can only be a frozen backbone. "
                "To fine-tune it, take its config and name it in TRAIN.CHECKPOINT_FILE_PATH."
            )
        return self.network.without_decoder().requires_grad_(True)

    def forward(self, clips: Tensor) -> Tensor:
        """Turn N x T x 3 x H x W into N x (1 + steps) x width, with the pooled feature first."""
        if isinstance(self.network, BackboneModel):
            return self.network.backbone(clips)
        pool = self.network.head.pool
        maps = self.network.feature_maps(pack_pathways(clips.transpose(1, 2), self.alpha))
        # Split each pathway's map in time, into as many steps as the slowest pathway has frames.
        num_steps = min(feature_map.shape[2] for feature_map in maps)
        steps_by_pathway = [feature_map.tensor_split(num_steps, dim=2) for feature_map in maps]
        maps_by_step = zip(*steps_by_pathway, strict=True)
        steps = torch.stack([pool(step_maps, None).mean(1) for step_maps in maps_by_step], dim=1)
        return with_pooled(pool(maps, None).mean(1), steps)


def _load(source: ModelSource) -> LoadedModel:
    overrides = ["PROJECTS", list(source.projects)] if source.projects else []
    # A new run may train with edited code, as in fine-tuning. Its checkpoints record that code.
    trained = load_trained(source.path, overrides=[*overrides, "TRAIN.ALLOW_CHANGED_CODE", True])
    trained.require("features")
    return trained
