"""MAE and MaskFeat pre-training of MViT. Attribute names match PySlowFast's checkpoints."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from slowvid.config import CfgNode
from slowvid.models.backbones.mvit import MViT, mvit_parts, output_grid
from slowvid.models.conv import Conv3d
from slowvid.models.heads import AverageHead, Classifier, as_rows
from slowvid.models.layers import recompute
from slowvid.models.layers.attention import (
    AttentionStyle,
    BlockPlan,
    MultiscaleBlock,
    layer_norm,
)
from slowvid.models.layers.positions import Grid
from slowvid.models.masked.targets import CELL, Colours, Hog, Pixels, Target
from slowvid.models.spec import ModelSpec, register_model
from slowvid.utils.errors import UserError

_INIT_STD = 0.02
_CHANNELS_PER_HEAD = 64


class Decoder(nn.Sequential):
    """`depth` transformer blocks without pooling, and then a layer norm. `depth` may be 0."""

    def __init__(self, plan: BlockPlan, style: AttentionStyle, depth: int, recompute: bool) -> None:
        blocks = (MultiscaleBlock(plan, style) for _ in range(depth))
        super().__init__(*blocks, layer_norm(plan.dim_out))
        self.grid, self.recompute = plan.grid, recompute

    def forward(self, x: Tensor) -> Tensor:
        *blocks, norm = self
        for block in blocks:
            x, _ = recompute.call(block, x, self.grid, recompute=self.recompute)
        return norm(x)


class PredictionHead(nn.Module):
    """The decoder, and a linear layer that predicts `width` target values for each token."""

    def __init__(self, decoder: Decoder, dim: int, width: int) -> None:
        super().__init__()
        self.transforms = nn.ModuleList([decoder])
        self.projections = nn.ModuleList([nn.Linear(dim, width)])

    def forward(self, x: Tensor) -> Tensor:
        return self.projections[0](self.transforms[0](x))


class MaskMViT(MViT):
    """Base class of the masked pre-training networks: an MViT encoder with a prediction head.

    The encoder keeps MViT's parameter names, so a classifier loads its checkpoint unchanged. A
    clip's feature is the mean of the tokens, because pre-training gives the class token no task.

    Args:
        parts: The arguments of `MViT`, from `mvit_parts`.
        target: What to predict for each masked token.
        dim: The number of channels of the decoder.
        depth: The number of decoder blocks.
    """

    def __init__(self, parts: dict[str, Any], target: Target, dim: int, depth: int) -> None:
        head = AverageHead(parts["plans"][-1].dim_out, Classifier(1))
        head.projection = nn.Identity()
        super().__init__(**parts, head=head, mean_pooling=True)
        self.target = target
        self.add_masking_layers(dim)
        encoder_style = parts["style"]
        style = AttentionStyle(
            separate_qkv=encoder_style.separate_qkv,
            qkv_bias=encoder_style.qkv_bias,
            mlp_ratio=encoder_style.mlp_ratio,
            dropout=encoder_style.dropout,
        )
        plan = BlockPlan(dim, dim, max(dim // _CHANNELS_PER_HEAD, 1), target.grid)
        decoder = Decoder(plan, style, depth, self.recompute)
        self.pred_head = PredictionHead(decoder, dim, target.width).apply(_initialise)
        self.register_load_state_dict_pre_hook(_drop_sobel_kernels)

    def add_masking_layers(self, dim: int) -> None:
        """Add the mask token, and any other layers that the method needs before the decoder."""
        raise NotImplementedError

    def decoder_input(self, clips: Tensor, hidden: Tensor, num_visible: int) -> Tensor:
        """Encode the clips, and return a token of `dim` channels for every position."""
        raise NotImplementedError

    def forward(self, clips: Tensor, hidden: Tensor, num_visible: int) -> Tensor:  # type: ignore[override]
        """Predict the target of every token.

        Args:
            clips: Normalised clips, N x 3 x T x H x W.
            hidden: A boolean mask of N x `target.grid`, which is True for the masked tokens.
            num_visible: The number of unmasked tokens in each clip. Counting them here would wait
                for the GPU.

        Returns:
            N x tokens x `target.width`. Only the rows of masked tokens are meant for the loss.
        """
        x = self.pred_head(self.decoder_input(clips, hidden, num_visible))
        return x[:, self.num_class_tokens :]

    def no_weight_decay(self) -> set[str]:
        if self.embedding.decays:
            return set()
        return {*super().no_weight_decay(), "decoder_pos_embed"}


class Mae(MaskMViT):
    """MAE: the encoder sees only the visible tokens. Mask tokens fill the gaps for the decoder."""

    def add_masking_layers(self, dim: int) -> None:
        self.decoder_pos_embed = _token_embeddings(
            self.num_class_tokens + math.prod(self.grid), dim
        )
        self.mask_token = _token_embeddings(1, dim)
        self.decoder_embed = nn.Linear(self.head.num_features, dim).apply(_initialise)

    def decoder_input(self, clips: Tensor, hidden: Tensor, num_visible: int) -> Tensor:
        x, grid = self._embed(clips)
        # The class token is always visible.
        is_hidden = nn.functional.pad(hidden.flatten(1).byte(), (self.num_class_tokens, 0))
        # A stable sort puts the visible tokens first, in their original order.
        order = is_hidden.argsort(dim=1, stable=True)
        visible_indices = order[:, : self.num_class_tokens + num_visible, None]
        x, _ = self.encode(x.take_along_dim(visible_indices, 1), grid)
        x = self.decoder_embed(self.norm(x))
        mask_tokens = self.mask_token.to(x.dtype).expand(*is_hidden.shape, -1)
        return mask_tokens.scatter(1, visible_indices.expand_as(x), x) + self.decoder_pos_embed


class MaskFeat(MaskMViT):
    """MaskFeat: the encoder sees all tokens, with a learnt mask token for each masked token."""

    def add_masking_layers(self, dim: int) -> None:
        patches: Any = self.patch_embed["proj"]
        self.mask_token = _token_embeddings(1, patches.out_channels)
        self.norm = nn.Identity()

    def decoder_input(self, clips: Tensor, hidden: Tensor, num_visible: int) -> Tensor:
        x = as_rows(self.patch_embed["proj"](clips))
        is_hidden = upsample_mask(hidden, self.grid).flatten(1)
        x = torch.where(is_hidden[..., None], self.mask_token, x)
        return self.encode(self._with_positions(x, self.grid), self.grid)[0]


def upsample_mask(mask: Tensor, grid: Sequence[int]) -> Tensor:
    """Upsample an N x T x H x W mask to `grid`, whose sides must be multiples of the mask's."""
    for axis, size in enumerate(grid, 1):
        mask = mask.repeat_interleave(size // mask.shape[axis], axis)
    return mask


def _token_embeddings(length: int, dim: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(1, length, dim) * _INIT_STD)


def _initialise(module: nn.Module) -> None:
    if isinstance(module, nn.Linear):
        nn.init.normal_(module.weight, std=_INIT_STD)
        if module.bias is not None:
            nn.init.zeros_(module.bias)


def _drop_sobel_kernels(_: nn.Module, state: dict[str, Any], prefix: str, *__: Any) -> None:
    """Drop the constant Sobel kernels that PySlowFast's MaskFeat checkpoints contain."""
    for axis in "xy":
        state.pop(f"{prefix}hogs.0.weight_{axis}", None)


@register_model("MaskMViT", ModelSpec())
def build_mask_mvit(cfg: CfgNode) -> MaskMViT:
    """Build MAE if `MASK.MAE_ON` is set, and otherwise MaskFeat."""
    mask, parts = cfg.MASK, mvit_parts(cfg)
    plans = parts["plans"] = parts["plans"][: mask.PRETRAIN_DEPTH[0] + 1]
    grid = output_grid(plans[-1])
    patch = _patch_size(cfg, parts["patches"], plans)
    target: Target = Hog(grid, patch)
    if not mask.PRED_HOG:
        pixel_options = mask.TIME_STRIDE_LOSS, mask.NORM_PRED_PIXEL, mask.VIDEOMAE_PIXELS
        target = Pixels(grid, patch, Colours.from_config(cfg), *pixel_options)
    elif patch[1] % CELL or patch[2] % CELL:
        raise UserError(
            f"MASK.PRED_HOG needs tokens of whole {CELL} x {CELL} cells, but MVIT.PATCH_STRIDE and "
            f"MVIT.POOL_Q_STRIDE make them {patch[1]} x {patch[2]} pixels."
        )
    if mask.MAE_ON:
        return Mae(parts, target, mask.DECODER_EMBED_DIM, mask.DECODER_DEPTH)
    return MaskFeat(parts, target, plans[-1].dim_out, 0)


def _patch_size(cfg: CfgNode, patches: Conv3d, plans: Sequence[BlockPlan]) -> Grid:
    """Return the frames, rows and columns per output token, and check that tokens tile the clip."""
    strides = zip(patches.stride, *(plan.queries.stride for plan in plans), strict=True)
    t, h, w = map(math.prod, strides)
    clip = cfg.DATA.NUM_FRAMES, cfg.DATA.TRAIN_CROP_SIZE, cfg.DATA.TRAIN_CROP_SIZE
    if any(size % side for size, side in zip(clip, (t, h, w), strict=True)):
        raise UserError(
            f"DATA.NUM_FRAMES and DATA.TRAIN_CROP_SIZE make clips of {list(clip)}, which do not "
            f"divide into the tokens of {[t, h, w]} that MVIT.PATCH_STRIDE and MVIT.POOL_Q_STRIDE "
            "give."
        )
    geometry = zip(patches.kernel_size, patches.stride, patches.padding, strict=True)
    if not all(0 < kernel - 2 * padding <= stride for kernel, stride, padding in geometry):
        raise UserError(
            "MaskMViT needs one patch for each step of MVIT.PATCH_STRIDE. MVIT.PATCH_KERNEL "
            "less twice MVIT.PATCH_PADDING must be from 1 to the stride."
        )
    return t, h, w
