"""A published VideoMAE with its decoder, for continued masked pre-training."""

from torch import Tensor

from slowvid.models.masked.targets import Colours, Pixels
from slowvid.models.pretrained.backbone import Backbone, short_model_errors
from slowvid.models.pretrained.families.videomae import VideoMae
from slowvid.models.pretrained.networks import BackboneModel
from slowvid.models.pretrained.source import ModelSource
from slowvid.utils.errors import UserError


class _VideoMaeWithDecoder(VideoMae):
    """Loads VideoMAE's pre-training network, and not only its encoder."""

    model_class = "VideoMAEForPreTraining"


def _has_decoder(source: ModelSource) -> bool:
    if source.model_type != "videomae":
        return False
    return _VideoMaeWithDecoder.model_class in (source.config.get("architectures") or ())


class MaskedBackbone(BackboneModel):
    """Gives a published VideoMAE the `target` and `forward` of `MaskMViT`, which documents them."""

    def __init__(self, source: ModelSource, colours: Colours) -> None:
        if not _has_decoder(source):
            raise UserError(
                f"MASK.ENABLE needs a published VideoMAE with its decoder as MODEL.BACKBONE, such "
                f"as MCG-NJU/videomae-base, and {source.name} is not such a model. To continue "
                "from a run, keep its backbone and name its checkpoint in "
                "TRAIN.CHECKPOINT_FILE_PATH."
            )
        with short_model_errors(source.name):
            backbone = _VideoMaeWithDecoder(source)
            super().__init__(backbone)
        config = backbone.config
        patch = config.tubelet_size, config.patch_size, config.patch_size
        side = config.image_size // config.patch_size
        grid = config.num_frames // config.tubelet_size, side, side
        self.target = Pixels(
            grid, patch, colours, standardised=config.norm_pix_loss, as_videomae=True
        )

    def forward(self, clips: Tensor, hidden: Tensor, num_visible: int) -> Tensor:  # type: ignore[override]
        hidden = hidden.flatten(1)
        predictions = self.backbone.network(clips.transpose(1, 2), hidden).logits
        # VideoMAE predicts only the masked tokens, so the visible tokens get rows of zeros.
        rows = predictions.new_zeros(*hidden.shape, self.target.width)
        return rows.masked_scatter(hidden[..., None], predictions)

    def without_decoder(self) -> Backbone:
        """Return the backbone, as if its encoder had been published with these weights."""
        self.backbone.network = self.backbone.network.base_model
        return self.backbone
