"""A published VideoMAE with its decoder, to pre-train further."""

from torch import Tensor

from slowvid.models.masked.targets import Colours, Pixels
from slowvid.models.pretrained.backbone import Backbone, short_model_errors
from slowvid.models.pretrained.families.videomae import VideoMae
from slowvid.models.pretrained.networks import BackboneModel
from slowvid.models.pretrained.source import ModelSource
from slowvid.utils.errors import UserError


class _WithDecoder(VideoMae):
    model_class = "VideoMAEForPreTraining"


class MaskedBackbone(BackboneModel):
    """It is called as `MaskMViT` is."""

    def __init__(self, source: ModelSource, colours: Colours) -> None:
        has_decoder = source.model_type == "videomae" and _WithDecoder.model_class in (
            source.config.get("architectures") or ()
        )
        if not has_decoder:
            raise UserError(
                f"MASK.ENABLE needs a published VideoMAE with its decoder as MODEL.BACKBONE, such "
                f"as MCG-NJU/videomae-base, and {source.name} is none. To go on from a run, keep "
                "its backbone and name its checkpoint in TRAIN.CHECKPOINT_FILE_PATH."
            )
        with short_model_errors(source.name):
            super().__init__(backbone := _WithDecoder(source))
        config = backbone.config
        patch = config.tubelet_size, config.patch_size, config.patch_size
        side = config.image_size // config.patch_size
        grid = config.num_frames // config.tubelet_size, side, side
        self.target = Pixels(
            grid, patch, colours, standardised=config.norm_pix_loss, as_videomae=True
        )

    def forward(self, clips: Tensor, hidden: Tensor, num_visible: int) -> Tensor:  # type: ignore[override]
        hidden = hidden.flatten(1)
        of_hidden = self.backbone.network(clips.transpose(1, 2), hidden).logits
        rows = of_hidden.new_zeros(*hidden.shape, self.target.width)
        return rows.masked_scatter(hidden[..., None], of_hidden)

    def without_decoder(self) -> Backbone:
        """Return the backbone, as if its encoder had been published with these weights."""
        self.backbone.network = self.backbone.network.base_model
        return self.backbone
