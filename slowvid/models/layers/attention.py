"""MViT's pooling attention and its block. Attribute names are those of PySlowFast's weights.

Tokens are N x L x C: an optional class token, then a T x H x W grid in row-major order.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from slowvid.models.conv import Conv3d
from slowvid.models.layers.common import drop_path
from slowvid.models.layers.positions import Grid, coordinates, one_hot_coordinates, relative_terms


@dataclass(frozen=True)
class Pooling:
    stride: Grid = (1, 1, 1)
    # By default one more than the stride, along the axes that are strided.
    kernel: Grid | None = None

    def module(self, mode: str, channels: int = 0) -> nn.Module | None:
        """Return the pooling layer, or None where it would do nothing."""
        t, h, w = self.kernel or [stride + 1 if stride > 1 else 1 for stride in self.stride]
        if t * h * w * math.prod(self.stride) == 1:
            return None
        geometry = (t, h, w), self.stride, (t // 2, h // 2, w // 2)
        if mode.startswith("conv"):
            return Conv3d(channels, channels, *geometry, groups=channels, bias=False)
        return nn.MaxPool3d(*geometry) if mode == "max" else nn.AvgPool3d(*geometry)


@dataclass(frozen=True)
class BlockPlan:
    dim_in: int
    dim_out: int
    heads: int
    # The grid that comes in from a training crop. It sizes the tables of relative positions.
    grid: Grid
    queries: Pooling = Pooling()
    keys: Pooling = Pooling()
    drop_path: float = 0.0


@dataclass(frozen=True)
class AttentionStyle:
    """The settings that all blocks of a network share."""

    class_token: bool = True
    # "conv" (one kernel for all heads), "conv_unshared", "avg" or "max".
    mode: str = "conv"
    pool_first: bool = False
    separate_qkv: bool = False
    qkv_bias: bool = True
    relative_space: bool = False
    relative_time: bool = False
    relative_init_std: float = 0.02
    residual_pooling: bool = False
    # Change the width in attention (MViTv2), not in the MLP.
    widen_in_attention: bool = False
    mlp_ratio: float = 4.0
    dropout: float = 0.0
    pool_norm_eps: float = 1e-6


def layer_norm(dim: int, eps: float = 1e-6) -> nn.LayerNorm:
    return nn.LayerNorm(dim, eps=eps)


def pool_tokens(
    x: Tensor, grid: Grid, pool: nn.Module | None, norm: nn.Module | None = None, parts: int = 1
) -> tuple[Tensor, Grid]:
    """Pool the grid, and keep the class token. Each of `parts` slices of C is treated alike."""
    if pool is None:
        return x, grid
    x = x.unflatten(2, (parts, -1)).transpose(1, 2).flatten(0, 1)
    # One split has a cheaper backward than two slices.
    class_token, on_grid = x.split([x.shape[1] - math.prod(grid), math.prod(grid)], dim=1)
    volume = pool(on_grid.contiguous().unflatten(1, grid).movedim(-1, 1))
    x = torch.cat([class_token, volume.movedim(1, -1).flatten(1, 3)], dim=1)
    if norm is not None:
        x = norm(x)
    return x.unflatten(0, (-1, parts)).transpose(1, 2).flatten(2), grid_of(volume)


def grid_of(volume: Tensor) -> Grid:
    frames, height, width = map(int, volume.shape[2:])
    return frames, height, width


class PoolingAttention(nn.Module):
    def __init__(self, plan: BlockPlan, dim_out: int, style: AttentionStyle) -> None:
        super().__init__()
        self.heads, self.style = plan.heads, style
        self._add_relative_tables(plan, dim_out // plan.heads)
        self.separate = style.pool_first or style.separate_qkv
        if self.separate:
            for name in "qkv":
                self.add_module(name, nn.Linear(plan.dim_in, dim_out, style.qkv_bias))
        else:
            self.qkv = nn.Linear(plan.dim_in, 3 * dim_out, style.qkv_bias)
        self.proj = nn.Linear(dim_out, dim_out)
        self.dropout = nn.Dropout(style.dropout)
        self.parts = plan.heads if style.mode == "conv" else 1
        channels = (plan.dim_in if style.pool_first else dim_out) // self.parts
        for name, pooling in zip("qkv", (plan.queries, plan.keys, plan.keys), strict=True):
            pool = pooling.module(style.mode, channels)
            self.add_module(f"pool_{name}", pool)
            norm = layer_norm(channels, style.pool_norm_eps) if isinstance(pool, Conv3d) else None
            self.add_module(f"norm_{name}", norm)

    def _add_relative_tables(self, plan: BlockPlan, dim: int) -> None:
        side = max(plan.grid[1] // min(plan.queries.stride[1], plan.keys.stride[1]), 1)
        tables = (
            {"rel_pos_h": (1, side), "rel_pos_w": (2, side)} if self.style.relative_space else {}
        )
        if self.style.relative_time:
            tables["rel_pos_t"] = (0, plan.grid[0])
        self.relative_axes = {name: axis for name, (axis, _) in tables.items()}
        for name, (_, size) in tables.items():
            table = torch.randn(2 * size - 1, dim) * self.style.relative_init_std
            self.register_parameter(name, nn.Parameter(table))

    def forward(self, x: Tensor, grid: Grid) -> tuple[Tensor, Grid]:
        inputs = [x] * 3 if self.separate else self.qkv(x).chunk(3, dim=2)
        (q, q_grid), (k, k_grid), (v, _) = (
            self._prepare(name, tokens, grid) for name, tokens in zip("qkv", inputs, strict=True)
        )
        if not x.is_meta and torch.is_autocast_enabled(device := x.device.type):
            # Layer norm may give float32, which each of its several readers would cast anew.
            q, k, v = (it.to(torch.get_autocast_dtype(device)) for it in (q, k, v))
        if self.relative_axes:
            y = self._attend_with_positions(q, k, v, q_grid, k_grid)
        else:
            y = F.scaled_dot_product_attention(q, k, v)
        if self.style.residual_pooling:
            first = int(self.style.class_token)
            y = y + F.pad(q[:, :, first:], (0, 0, first, 0))
        return self.dropout(self.proj(y.transpose(1, 2).flatten(2))), q_grid

    def _prepare(self, name: str, x: Tensor, grid: Grid) -> tuple[Tensor, Grid]:
        """Project and pool one of "q", "k" and "v". The result is N x heads x L x C."""
        if self.separate and not self.style.pool_first:
            x = getattr(self, name)(x)
        pool, norm = getattr(self, f"pool_{name}"), getattr(self, f"norm_{name}")
        x, grid = pool_tokens(x, grid, pool, norm, self.parts)
        if self.style.pool_first:
            x = getattr(self, name)(x)
        return x.unflatten(2, (self.heads, -1)).transpose(1, 2), grid

    def _attend_with_positions(
        self, q: Tensor, k: Tensor, v: Tensor, q_grid: Grid, k_grid: Grid
    ) -> Tensor:
        """Add to each score a term for the key's frame, row and column. Class tokens get none."""
        first, dim = int(self.style.class_token), int(q.shape[3])
        on_grid = q[:, :, first:].unflatten(2, q_grid)
        terms = {
            axis: relative_terms(on_grid, getattr(self, name), axis, k_grid[axis]).flatten(2, 4)
            for name, axis in self.relative_axes.items()
        }
        if torch.jit.is_tracing():
            # FLOPs are counted by tracing, and must not include the channels added below.
            places = coordinates(k_grid, q.device)
            bias = torch.stack([term[..., places[:, axis]] for axis, term in terms.items()])
            return F.scaled_dot_product_attention(q, k, v, F.pad(bias.sum(0), (first, 0, first, 0)))
        # Queries carry their terms as further channels, and keys their one-hot coordinates. The
        # dot product then adds the terms, so a fused kernel applies and no L x L bias is stored.
        of_queries = torch.cat(list(terms.values()), dim=3)
        # Fused kernels want one width for queries, keys and values: a multiple of 8.
        padding = (0, -(dim + sum(k_grid[axis] for axis in terms)) % 8, first, 0)
        of_keys = one_hot_coordinates(k_grid, tuple(terms), padding, k.dtype, k.device)
        of_keys = of_keys.expand(*k.shape[:3], -1)
        q = torch.cat([q * dim**-0.5, F.pad(of_queries, padding)], dim=3)
        k = torch.cat([k, of_keys], dim=3)
        v = F.pad(v, (0, of_keys.shape[3]))
        return F.scaled_dot_product_attention(q, k, v, scale=1.0)[..., :dim]


class Mlp(nn.Sequential):
    def __init__(self, dim_in: int, dim_hidden: int, dim_out: int, dropout: float) -> None:
        super().__init__()
        self.fc1 = nn.Linear(dim_in, dim_hidden)
        self.act = nn.GELU()
        self.drop1 = nn.Dropout(dropout)
        self.fc2 = nn.Linear(dim_hidden, dim_out)
        self.drop2 = nn.Dropout(dropout)


class MultiscaleBlock(nn.Module):
    """Attention, then an MLP. The shortcuts follow their changes of grid and width."""

    def __init__(self, plan: BlockPlan, style: AttentionStyle) -> None:
        super().__init__()
        dim = plan.dim_out if style.widen_in_attention else plan.dim_in
        self.widens_first, self.widens_last = dim != plan.dim_in, dim != plan.dim_out
        self.norm1 = layer_norm(plan.dim_in)
        self.attn = PoolingAttention(plan, dim, style)
        self.norm2 = layer_norm(dim)
        self.mlp = Mlp(dim, int(dim * style.mlp_ratio), plan.dim_out, style.dropout)
        if plan.dim_in != plan.dim_out:
            self.proj = nn.Linear(plan.dim_in, plan.dim_out)
        self.pool_skip = Pooling(plan.queries.stride).module("max")
        self.drop_path = drop_path(plan.drop_path)

    def forward(self, x: Tensor, grid: Grid) -> tuple[Tensor, Grid]:
        normed = self.norm1(x)
        attended, pooled_grid = self.attn(normed, grid)
        x, _ = pool_tokens(self.proj(normed) if self.widens_first else x, grid, self.pool_skip)
        x = x + self.drop_path(attended)
        normed = self.norm2(x)
        shortcut = self.proj(normed) if self.widens_last else x
        return shortcut + self.drop_path(self.mlp(normed)), pooled_grid
