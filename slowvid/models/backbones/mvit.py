"""Multiscale vision transformers: MViT, MViTv2 and, with no pooling, a plain video ViT."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from slowvid.config import CfgNode
from slowvid.models import options
from slowvid.models.base import VideoModel, check_pathways
from slowvid.models.conv import Conv3d
from slowvid.models.heads import Head, RoIHead, as_rows, make_head
from slowvid.models.layers import recompute
from slowvid.models.layers.attention import (
    AttentionStyle,
    BlockPlan,
    MultiscaleBlock,
    Pooling,
    grid_of,
    layer_norm,
)
from slowvid.models.layers.common import round_width
from slowvid.models.layers.positions import Grid, resize_table, sinusoids
from slowvid.models.spec import ModelSpec, register_model
from slowvid.utils.errors import UserError

_INIT_STD = 0.02


@dataclass(frozen=True)
class Embedding:
    """The settings of the position embeddings, and of the norm after the patch embedding."""

    # "none", "learned", "separable" (a table for time and one for space) or "sinusoids".
    positions: str = "learned"
    norm: bool = False
    # Whether weight decay applies to the class token and the position tables.
    decays: bool = False


class MViT(VideoModel):
    """A multiscale vision transformer.

    It accepts other crop sizes and frame counts than it was built for, by interpolating the
    position embeddings.

    Args:
        patches: The convolution that embeds patches as tokens.
        embedding: The settings of the position embeddings.
        plans: The sizes of each block.
        style: The attention settings that all blocks share.
        head: The classification head.
        mean_pooling: Whether to classify the mean of the patch tokens, and not the class token.
        head_init_scale: A factor on the classifier's initial weights and bias.
        recompute: Whether to use activation checkpointing for each block.
    """

    def __init__(
        self,
        patches: Conv3d,
        embedding: Embedding,
        plans: Sequence[BlockPlan],
        style: AttentionStyle,
        head: Head,
        mean_pooling: bool = False,
        head_init_scale: float = 1.0,
        recompute: bool = False,
    ) -> None:
        super().__init__()
        self.embedding, self.grid, self.num_layers = embedding, plans[0].grid, len(plans)
        self.class_token, self.mean_pooling = style.class_token, mean_pooling
        self.num_class_tokens = 1 if style.class_token else 0
        self.recompute = recompute
        self._add_embeddings(plans[0].dim_in)
        self.patch_embed = nn.ModuleDict({"proj": patches})
        self.dropout = nn.Dropout(style.dropout)
        self.norm_stem = layer_norm(plans[0].dim_in) if embedding.norm else nn.Identity()
        self.blocks = nn.ModuleList(MultiscaleBlock(plan, style) for plan in plans)
        self.norm: nn.Module = layer_norm(plans[-1].dim_out)
        self.head = head
        for module in self.modules():
            scale = head_init_scale if module is head.projection else 1.0
            if isinstance(module, nn.Linear | nn.Conv3d):
                nn.init.normal_(module.weight, std=_INIT_STD * scale)
            if isinstance(module, nn.Linear | nn.LayerNorm) and module.bias is not None:
                nn.init.constant_(module.bias, _INIT_STD * scale)

    def _add_embeddings(self, dim: int) -> None:
        """Create the class token and the absolute position embeddings."""

        def table(length: int) -> nn.Parameter:
            return nn.Parameter(torch.randn(1, length, dim) * _INIT_STD)

        frames, height, width = self.grid
        if self.class_token:
            self.cls_token = table(1)
        if self.embedding.positions == "separable":
            self.pos_embed_spatial = table(height * width)
            self.pos_embed_temporal = table(frames)
            if self.class_token:
                self.pos_embed_class = table(1)
        elif self.embedding.positions != "none":
            self.pos_embed = table(self.num_class_tokens + frames * height * width)
        if self.embedding.positions == "sinusoids":
            self.pos_embed.requires_grad_(False).zero_()
            self.pos_embed[0, self.num_class_tokens :] = sinusoids(self.grid, dim)

    def feature_maps(self, pathways: Sequence[Tensor]) -> list[Tensor]:
        """Return the last token grid for an RoI head, or else N x C x 1 x 1 x 1 pooled features."""
        check_pathways(pathways, 1)
        x, grid = self.encode(*self._embed(pathways[0]))
        patches = x[:, self.num_class_tokens :]
        if isinstance(self.head, RoIHead):
            return [self.norm(patches).unflatten(1, grid).movedim(-1, 1)]
        if self.mean_pooling:
            x = self.norm(patches.mean(1))
        elif self.class_token:
            x = self.norm(x[:, 0])
        else:
            x = self.norm(patches).mean(1)
        return [x[:, :, None, None, None]]

    def encode(self, x: Tensor, grid: Grid) -> tuple[Tensor, Grid]:
        """Run the blocks on N x L x C tokens. Return the new tokens and their pooled grid."""
        for block in self.blocks:
            x, grid = recompute.call(block, x, grid, recompute=self.recompute)
        return x, grid

    def _embed(self, clips: Tensor) -> tuple[Tensor, Grid]:
        volume = self.patch_embed["proj"](clips)
        grid = grid_of(volume)
        return self._with_positions(as_rows(volume), grid), grid

    def _with_positions(self, x: Tensor, grid: Grid) -> Tensor:
        """Prepend the class token to the patch tokens, and add the position embeddings."""
        if self.class_token:
            x = torch.cat([self.cls_token.expand(x.shape[0], -1, -1), x], dim=1)
        if self.embedding.positions != "none":
            x = x + self._positions(grid)
        return self.norm_stem(self.dropout(x))

    def _positions(self, grid: Grid) -> Tensor:
        """Return the position embeddings for `grid`, 1 x L x C, starting with the class token's."""
        if self.embedding.positions == "separable":
            table = self.pos_embed_temporal[:, :, None] + self.pos_embed_spatial[:, None]
            table = table.flatten(1, 2)
            class_position = self.pos_embed_class if self.class_token else table[:, :0]
        else:
            # PySlowFast adds fixed sinusoids twice, and its checkpoints were trained that way.
            table = self.pos_embed * (2 if self.embedding.positions == "sinusoids" else 1)
            class_position, table = table.split(
                [self.num_class_tokens, math.prod(self.grid)], dim=1
            )
        return torch.cat([class_position, resize_table(table, self.grid, grid)], dim=1)

    def no_weight_decay(self) -> set[str]:
        """Return the names of the parameters that get no weight decay."""
        if self.embedding.decays:
            return set()
        prefixes = ("cls_token", "pos_embed", "rel_pos")
        names = (name for name, _ in self.named_parameters())
        return {name for name in names if name.split(".")[-1].startswith(prefixes)}

    def layer_id(self, parameter_name: str) -> int:
        if parameter_name.startswith(("cls_token", "pos_embed", "patch_embed")):
            return 0
        if parameter_name.startswith("blocks."):
            return int(parameter_name.split(".")[1]) + 1
        return self.num_layers + 1


@register_model("MViT", ModelSpec())
def build_mvit(cfg: CfgNode) -> MViT:
    mvit, parts = cfg.MVIT, mvit_parts(cfg)
    head = make_head(parts["plans"][-1].dim_out, options.classifier(cfg), options.roi_pooling(cfg))
    return MViT(
        **parts, head=head, mean_pooling=mvit.USE_MEAN_POOLING, head_init_scale=mvit.HEAD_INIT_SCALE
    )


def mvit_parts(cfg: CfgNode) -> dict[str, Any]:
    """Return the arguments of `MViT` that do not concern its head."""
    mvit = cfg.MVIT
    if mvit.LAYER_SCALE_INIT_VALUE:
        options.warn_ignored("MVIT.LAYER_SCALE_INIT_VALUE", "MViT")
    geometry = mvit.PATCH_KERNEL, mvit.PATCH_STRIDE, mvit.PATCH_PADDING
    patches = Conv3d(cfg.DATA.INPUT_CHANNEL_NUM[0], mvit.EMBED_DIM, *geometry)
    style = AttentionStyle(
        class_token=mvit.CLS_EMBED_ON,
        mode=mvit.MODE,
        pool_first=mvit.POOL_FIRST,
        separate_qkv=mvit.SEPARATE_QKV,
        qkv_bias=mvit.QKV_BIAS,
        relative_space=mvit.REL_POS_SPATIAL,
        relative_time=mvit.REL_POS_TEMPORAL,
        relative_init_std=0.0 if mvit.REL_POS_ZERO_INIT else _INIT_STD,
        residual_pooling=mvit.RESIDUAL_POOLING,
        widen_in_attention=mvit.DIM_MUL_IN_ATT,
        mlp_ratio=mvit.MLP_RATIO,
        dropout=mvit.DROPOUT_RATE,
        pool_norm_eps=mvit.POOL_NORM_EPS,
    )
    decays = not mvit.ZERO_DECAY_POS_CLS
    return {
        "patches": patches,
        "embedding": Embedding(_kind_of_positions(mvit), mvit.NORM_STEM, decays),
        "plans": list(_plans(cfg)),
        "style": style,
        "recompute": cfg.MODEL.ACT_CHECKPOINT,
    }


def output_grid(plan: BlockPlan) -> Grid:
    """Return the token grid that a block outputs for a training crop."""
    return _divide(plan.grid, plan.queries.stride)


def _kind_of_positions(mvit: CfgNode) -> str:
    if not mvit.USE_ABS_POS:
        return "none"
    if mvit.USE_FIXED_SINCOS_POS:
        return "sinusoids"
    return "separable" if mvit.SEP_POS_EMBED else "learned"


def _plans(cfg: CfgNode) -> Iterator[BlockPlan]:
    """Yield each block's width, heads, grid and pooling, from the `MVIT` options."""
    mvit, side = cfg.MVIT, cfg.DATA.TRAIN_CROP_SIZE
    grid = _divide((cfg.DATA.NUM_FRAMES, side, side), mvit.PATCH_STRIDE)
    dim_factors, head_factors = dict(mvit.DIM_MUL), dict(mvit.HEAD_MUL)
    kernel = tuple(mvit.POOL_KVQ_KERNEL) if mvit.POOL_KVQ_KERNEL else None
    query_poolings = {block: Pooling((t, h, w), kernel) for block, t, h, w in mvit.POOL_Q_STRIDE}
    key_poolings = {block: Pooling((t, h, w), kernel) for block, t, h, w in mvit.POOL_KV_STRIDE}
    dim, heads, key_stride = mvit.EMBED_DIM, mvit.NUM_HEADS, mvit.POOL_KV_STRIDE_ADAPTIVE
    for block in range(mvit.DEPTH):
        queries = query_poolings.get(block, Pooling())
        if key_stride:
            key_stride = _divide(key_stride, queries.stride)
            key_poolings[block] = Pooling(key_stride, kernel)
        heads = round_width(heads * head_factors.get(block, 1))
        # MViTv2 widens in the attention of the block that DIM_MUL names. MViT widens one block
        # earlier, in the MLP.
        factor_block = block if mvit.DIM_MUL_IN_ATT else block + 1
        divisor = round_width(heads * head_factors.get(factor_block, 1))
        dim_out = round_width(dim * dim_factors.get(factor_block, 1), divisor)
        _check_heads(block, dim_out if mvit.DIM_MUL_IN_ATT else dim, heads)
        drop_path = mvit.DROPPATH_RATE * block / max(mvit.DEPTH - 1, 1)
        yield BlockPlan(
            dim, dim_out, heads, grid, queries, key_poolings.get(block, Pooling()), drop_path
        )
        dim, grid = dim_out, _divide(grid, queries.stride)


def _divide(sizes: Sequence[int], strides: Sequence[int]) -> Grid:
    t, h, w = (max(size // stride, 1) for size, stride in zip(sizes, strides, strict=True))
    return t, h, w


def _check_heads(block: int, dim: int, heads: int) -> None:
    if dim % heads:
        raise UserError(
            f"MViT's block {block} has {dim} channels, which do not divide into {heads} heads. "
            "Change MVIT.EMBED_DIM, MVIT.NUM_HEADS or MVIT.HEAD_MUL."
        )
