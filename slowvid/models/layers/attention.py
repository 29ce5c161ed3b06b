"""MViT's pooling attention and its block. Attribute names match PySlowFast's checkpoints.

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
    """How the token grid of the queries, or of the keys and values, is pooled."""

    stride: Grid = (1, 1, 1)
    # The default kernel is the stride plus 1 along strided axes, and 1 along the other axes.
    kernel: Grid | None = None

    def module(self, mode: str, channels: int = 0) -> nn.Module | None:
        """Return the pooling layer, or None where it would do nothing."""
        t, h, w = self.kernel or [stride + 1 if stride > 1 else 1 for stride in self.stride]
        if t * h * w == 1 and math.prod(self.stride) == 1:
            return None
        geometry = (t, h, w), self.stride, (t // 2, h // 2, w // 2)
        if mode.startswith("conv"):
            return Conv3d(channels, channels, *geometry, groups=channels, bias=False)
        return nn.MaxPool3d(*geometry) if mode == "max" else nn.AvgPool3d(*geometry)


@dataclass(frozen=True)
class BlockPlan:
    """The sizes of one transformer block. `keys` is the pooling of both keys and values."""

    dim_in: int
    dim_out: int
    heads: int
    # The block's input grid for a training crop, which sizes the relative position embeddings.
    grid: Grid
    queries: Pooling = Pooling()
    keys: Pooling = Pooling()
    drop_path: float = 0.0


@dataclass(frozen=True)
class AttentionStyle:
    """The settings that all blocks of a network share."""

    class_token: bool = True
    # The kind of pooling: "conv" (one kernel for all heads), "conv_unshared", "avg" or "max".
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
    x: Tensor,
    grid: Grid,
    pool: nn.Module | None,
    norm: nn.Module | None = None,
    channel_groups: int = 1,
) -> tuple[Tensor, Grid]:
    """Pool the tokens of the grid, and pass any class token through.

    Args:
        x: Tokens, N x L x C.
        grid: The T x H x W layout of the tokens.
        pool: A 3-D pooling layer, or None to return the input unchanged.
        norm: A layer to apply after the pooling.
        channel_groups: The number of slices of C, such as heads, that share `pool` and `norm`.

    Returns:
        The pooled tokens, N x L' x C, and their grid.
    """
    if pool is None:
        return x, grid
    x = x.unflatten(2, (channel_groups, -1)).transpose(1, 2).flatten(0, 1)
    # One split has a cheaper backward than two slices.
    class_token, on_grid = x.split([x.shape[1] - math.prod(grid), math.prod(grid)], dim=1)
    volume = pool(on_grid.contiguous().unflatten(1, grid).movedim(-1, 1))
    x = torch.cat([class_token, volume.movedim(1, -1).flatten(1, 3)], dim=1)
    if norm is not None:
        x = norm(x)
    return x.unflatten(0, (-1, channel_groups)).transpose(1, 2).flatten(2), grid_of(volume)


def grid_of(volume: Tensor) -> Grid:
    """Return T, H and W of an N x C x T x H x W tensor."""
    frames, height, width = map(int, volume.shape[2:])
    return frames, height, width


class PoolingAttention(nn.Module):
    """Multi-head self-attention in which the queries, keys and values are pooled first."""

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
        self.channel_groups = plan.heads if style.mode == "conv" else 1
        channels = (plan.dim_in if style.pool_first else dim_out) // self.channel_groups
        for name, pooling in zip("qkv", (plan.queries, plan.keys, plan.keys), strict=True):
            pool = pooling.module(style.mode, channels)
            self.add_module(f"pool_{name}", pool)
            norm = layer_norm(channels, style.pool_norm_eps) if isinstance(pool, Conv3d) else None
            self.add_module(f"norm_{name}", norm)

    def _add_relative_tables(self, plan: BlockPlan, dim: int) -> None:
        side = max(plan.grid[1] // min(plan.queries.stride[1], plan.keys.stride[1]), 1)
        # Maps each table's parameter name to its grid axis, and to the size of that axis.
        tables = {}
        if self.style.relative_space:
            tables["rel_pos_h"] = (1, side)
            tables["rel_pos_w"] = (2, side)
        if self.style.relative_time:
            tables["rel_pos_t"] = (0, plan.grid[0])
        self.relative_axes = {name: axis for name, (axis, _) in tables.items()}
        for name, (_, size) in tables.items():
            table = torch.randn(2 * size - 1, dim) * self.style.relative_init_std
            self.register_parameter(name, nn.Parameter(table))

    def forward(self, x: Tensor, grid: Grid) -> tuple[Tensor, Grid]:
        """Attend over N x L x C tokens. Return the tokens at the pooled queries, and their grid."""
        inputs = [x] * 3 if self.separate else self.qkv(x).chunk(3, dim=2)
        (q, q_grid), (k, k_grid), (v, _) = (
            self._prepare(name, tokens, grid) for name, tokens in zip("qkv", inputs, strict=True)
        )
        if not x.is_meta and torch.is_autocast_enabled(x.device.type):
            # Layer norm may return float32. Cast once here, and not in every operation below.
            dtype = torch.get_autocast_dtype(x.device.type)
            q, k, v = q.to(dtype), k.to(dtype), v.to(dtype)
        if self.relative_axes:
            y = self._attend_with_positions(q, k, v, q_grid, k_grid)
        else:
            y = F.scaled_dot_product_attention(q, k, v)
        if self.style.residual_pooling:
            # Add the pooled queries to the output, except at the class token.
            first_patch = 1 if self.style.class_token else 0
            y = y + F.pad(q[:, :, first_patch:], (0, 0, first_patch, 0))
        return self.dropout(self.proj(y.transpose(1, 2).flatten(2))), q_grid

    def _prepare(self, name: str, x: Tensor, grid: Grid) -> tuple[Tensor, Grid]:
        """Project and pool one of "q", "k" and "v". The result is N x heads x L x C."""
        if self.separate and not self.style.pool_first:
            x = getattr(self, name)(x)
        pool, norm = getattr(self, f"pool_{name}"), getattr(self, f"norm_{name}")
        x, grid = pool_tokens(x, grid, pool, norm, self.channel_groups)
        if self.style.pool_first:
            x = getattr(self, name)(x)
        return x.unflatten(2, (self.heads, -1)).transpose(1, 2), grid

    def _attend_with_positions(
        self, q: Tensor, k: Tensor, v: Tensor, q_grid: Grid, k_grid: Grid
    ) -> Tensor:
        """Attend with MViTv2's decomposed relative position embeddings.

        Each attention score gets an added term for the key's frame, row and column, relative to the
        query's. Scores that involve the class token get no such term.
        """
        first = 1 if self.style.class_token else 0  # The index of the first patch token.
        dim = int(q.shape[3])
        on_grid = q[:, :, first:].unflatten(2, q_grid)
        terms = {
            axis: relative_terms(on_grid, getattr(self, name), axis, k_grid[axis]).flatten(2, 4)
            for name, axis in self.relative_axes.items()
        }
        if torch.jit.is_tracing():
            # FLOPs are counted by tracing, and must not include the channels added below.
            key_coordinates = coordinates(k_grid, q.device)
            bias = torch.stack(
                [term[..., key_coordinates[:, axis]] for axis, term in terms.items()]
            )
            return F.scaled_dot_product_attention(q, k, v, F.pad(bias.sum(0), (first, 0, first, 0)))
        # Queries carry their terms as further channels, and keys their one-hot coordinates. The
        # dot product then adds the terms, so a fused kernel applies and no L x L bias is stored.
        query_terms = torch.cat(list(terms.values()), dim=3)
        # Fused kernels need the same width for queries, keys and values, and a multiple of 8.
        width = dim + sum(k_grid[axis] for axis in terms)
        # Pad the channels to that multiple, and prepend a row of zeros for any class token.
        padding = (0, -width % 8, first, 0)
        key_one_hots = one_hot_coordinates(k_grid, tuple(terms), padding, k.dtype, k.device)
        key_one_hots = key_one_hots.expand(*k.shape[:3], -1)
        q = torch.cat([q * dim**-0.5, F.pad(query_terms, padding)], dim=3)
        k = torch.cat([k, key_one_hots], dim=3)
        v = F.pad(v, (0, key_one_hots.shape[3]))
        return F.scaled_dot_product_attention(q, k, v, scale=1.0)[..., :dim]


class Mlp(nn.Sequential):
    """The two-layer MLP of a transformer block."""

    def __init__(self, dim_in: int, dim_hidden: int, dim_out: int, dropout: float) -> None:
        super().__init__()
        self.fc1 = nn.Linear(dim_in, dim_hidden)
        self.act = nn.GELU()
        self.drop1 = nn.Dropout(dropout)
        self.fc2 = nn.Linear(dim_hidden, dim_out)
        self.drop2 = nn.Dropout(dropout)


class MultiscaleBlock(nn.Module):
    """Pooling attention, then an MLP, each with a residual connection.

    Where the block changes the grid or the width, the residual is pooled or projected to match.
    """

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
        shortcut = self.proj(normed) if self.widens_first else x
        shortcut, _ = pool_tokens(shortcut, grid, self.pool_skip)
        x = shortcut + self.drop_path(attended)
        normed = self.norm2(x)
        shortcut = self.proj(normed) if self.widens_last else x
        return shortcut + self.drop_path(self.mlp(normed)), pooled_grid
