"""MAE and MaskFeat on MViT. Attribute names are those of PySlowFast's weights."""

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
    """Any number of plain blocks, then a norm."""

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
    def __init__(self, decoder: Decoder, dim: int, width: int) -> None:
        super().__init__()
        self.transforms = nn.ModuleList([decoder])
        self.projections = nn.ModuleList([nn.Linear(dim, width)])

    def forward(self, x: Tensor) -> Tensor:
        return self.projections[0](self.transforms[0](x))


class MaskMViT(MViT):
    """The encoder keeps MViT's names, so a classifier takes its weights as they are.

    Its feature is the mean of the tokens, as the class token has learnt no task.
    """

    def __init__(self, parts: dict[str, Any], target: Target, dim: int, depth: int) -> None:
        """`parts` are arguments of `MViT`. The decoder has `depth` blocks of `dim` channels."""
        head = AverageHead(parts["plans"][-1].dim_out, Classifier(1))
        head.projection = nn.Identity()
        super().__init__(**parts, head=head, mean_pooling=True)
        self.target = target
        self.add_own_parts(dim)
        own = parts["style"]
        style = AttentionStyle(
            separate_qkv=own.separate_qkv,
            qkv_bias=own.qkv_bias,
            mlp_ratio=own.mlp_ratio,
            dropout=own.dropout,
        )
        plan = BlockPlan(dim, dim, max(dim // _CHANNELS_PER_HEAD, 1), target.grid)
        decoder = Decoder(plan, style, depth, self.recompute)
        self.pred_head = PredictionHead(decoder, dim, target.width).apply(_initialise)
        self.register_load_state_dict_pre_hook(_drop_sobel_kernels)

    def add_own_parts(self, dim: int) -> None:
        raise NotImplementedError

    def decoder_input(self, clips: Tensor, hidden: Tensor, num_visible: int) -> Tensor:
        raise NotImplementedError

    def forward(self, clips: Tensor, hidden: Tensor, num_visible: int) -> Tensor:  # type: ignore[override]
        """Return N x tokens x `target.width`, of which the hidden tokens' rows count.

        `hidden` is boolean, N x `target.grid`. `num_visible` spares MAE a count on the device.
        """
        x = self.pred_head(self.decoder_input(clips, hidden, num_visible))
        return x[:, int(self.class_token) :]

    def no_weight_decay(self) -> set[str]:
        return set() if self.embedding.decays else {*super().no_weight_decay(), "decoder_pos_embed"}


class Mae(MaskMViT):
    """Encodes the visible tokens alone."""

    def add_own_parts(self, dim: int) -> None:
        self.decoder_pos_embed = _table(self.class_token + math.prod(self.grid), dim)
        self.mask_token = _table(1, dim)
        self.decoder_embed = nn.Linear(self.head.num_features, dim).apply(_initialise)

    def decoder_input(self, clips: Tensor, hidden: Tensor, num_visible: int) -> Tensor:
        first = int(self.class_token)
        x, grid = self._embed(clips)
        is_hidden = nn.functional.pad(hidden.flatten(1).byte(), (first, 0))
        kept = is_hidden.argsort(dim=1, stable=True)[:, : first + num_visible, None]
        x, _ = self.encode(x.take_along_dim(kept, 1), grid)
        x = self.decoder_embed(self.norm(x))
        gaps = self.mask_token.to(x.dtype).expand(*is_hidden.shape, -1)
        return gaps.scatter(1, kept.expand_as(x), x) + self.decoder_pos_embed


class MaskFeat(MaskMViT):
    """Encodes all tokens, with a learnt one in place of each that is hidden."""

    def add_own_parts(self, dim: int) -> None:
        patches: Any = self.patch_embed["proj"]
        self.mask_token = _table(1, patches.out_channels)
        self.norm = nn.Identity()

    def decoder_input(self, clips: Tensor, hidden: Tensor, num_visible: int) -> Tensor:
        x = as_rows(self.patch_embed["proj"](clips))
        x = torch.where(enlarged(hidden, self.grid).flatten(1)[..., None], self.mask_token, x)
        return self.encode(self._with_positions(x, self.grid), self.grid)[0]


def enlarged(mask: Tensor, grid: Sequence[int]) -> Tensor:
    """Repeat each cell of N x T x H x W, for a grid whose sides are multiples of these."""
    for axis, size in enumerate(grid, 1):
        mask = mask.repeat_interleave(size // mask.shape[axis], axis)
    return mask


def _table(length: int, dim: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(1, length, dim) * _INIT_STD)


def _initialise(module: nn.Module) -> None:
    if isinstance(module, nn.Linear):
        nn.init.normal_(module.weight, std=_INIT_STD)
        if module.bias is not None:
            nn.init.zeros_(module.bias)


def _drop_sobel_kernels(_: nn.Module, state: dict[str, Any], prefix: str, *__: Any) -> None:
    """PySlowFast saves these constants."""
    for axis in "xy":
        state.pop(f"{prefix}hogs.0.weight_{axis}", None)


@register_model("MaskMViT", ModelSpec())
def build_mask_mvit(cfg: CfgNode) -> MaskMViT:
    keys, parts = cfg.MASK, mvit_parts(cfg)
    plans = parts["plans"] = parts["plans"][: keys.PRETRAIN_DEPTH[0] + 1]
    grid = output_grid(plans[-1])
    patch = _patch_size(cfg, parts["patches"], plans)
    target: Target = Hog(grid, patch)
    if not keys.PRED_HOG:
        options = keys.TIME_STRIDE_LOSS, keys.NORM_PRED_PIXEL, keys.VIDEOMAE_PIXELS
        target = Pixels(grid, patch, Colours.from_config(cfg), *options)
    elif patch[1] % CELL or patch[2] % CELL:
        raise UserError(
            f"MASK.PRED_HOG needs tokens of whole {CELL} x {CELL} cells, but MVIT.PATCH_STRIDE and "
            f"MVIT.POOL_Q_STRIDE make them {patch[1]} x {patch[2]} pixels."
        )
    if keys.MAE_ON:
        return Mae(parts, target, keys.DECODER_EMBED_DIM, keys.DECODER_DEPTH)
    return MaskFeat(parts, target, plans[-1].dim_out, 0)


def _patch_size(cfg: CfgNode, patches: Conv3d, plans: Sequence[BlockPlan]) -> Grid:
    """Return the pixels that each of the last tokens stands for. They must tile the clip."""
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
