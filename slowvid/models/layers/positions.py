"""Positions of tokens on a T x H x W grid: fixed sinusoids, resizing, and relative terms."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Grid = tuple[int, int, int]


def sinusoids(grid: Grid, dim: int) -> Tensor:
    """Return THW x dim: a quarter of the channels for time, then 3/8 for columns and for rows."""
    axes = [torch.arange(size, dtype=torch.float64) for size in grid]
    times, rows, columns = torch.meshgrid(*axes, indexing="ij")
    parts = []
    for position, waves in ((times, dim // 8), (columns, dim * 3 // 16), (rows, dim * 3 // 16)):
        angles = position.reshape(-1, 1) / 10000 ** (position.new_tensor(range(waves)) / waves)
        parts += [angles.sin(), angles.cos()]
    return torch.cat(parts, dim=1)


def resize_table(table: Tensor, grid: Grid, wanted: Grid) -> Tensor:
    """Interpolate a 1 x THW x C table of absolute positions to another grid."""
    if grid == wanted:
        return table
    volume = table.unflatten(1, grid).movedim(-1, 1)
    return F.interpolate(volume, wanted, mode="trilinear").flatten(2).transpose(1, 2)


def index_table(build: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Keep what a function of sizes and a device returns. A tracer must see it built."""
    kept = functools.lru_cache(256)(torch.inference_mode(False)(build))

    def table(*arguments: Any) -> Tensor:
        is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
        return build(*arguments) if is_traced else kept(*arguments)

    return table


@index_table
def _offsets(num_queries: int, num_keys: int, device: torch.device) -> Tensor:
    query_step, key_step = max(num_keys / num_queries, 1.0), max(num_queries / num_keys, 1.0)
    of_queries = torch.arange(num_queries, device=device)[:, None] * query_step
    of_keys = torch.arange(num_keys, device=device) * key_step
    return (of_queries - of_keys + (num_keys - 1) * key_step).long()


def coordinates(grid: Grid, device: torch.device) -> Tensor:
    """Return THW x 3."""
    return torch.cartesian_prod(*(torch.arange(size, device=device) for size in grid))


@index_table
def one_hot_coordinates(
    grid: Grid,
    axes: tuple[int, ...],
    padding: tuple[int, ...],
    dtype: torch.dtype,
    device: torch.device,
) -> Tensor:
    """Return a row for each token, with a column for each position along each of the axes."""
    places = coordinates(grid, device)
    columns = [places[:, axis, None] == torch.arange(grid[axis], device=device) for axis in axes]
    return F.pad(torch.cat(columns, dim=1).to(dtype), padding)


def relative_terms(query: Tensor, table: Tensor, axis: int, num_keys: int) -> Tensor:
    """Return what each query adds to its score for a key at each position along one axis.

    `query` is N x heads x T x H x W x C, and the result N x heads x T x H x W x `num_keys`.
    `table` has an embedding for each offset, counted in steps of the finer of the two grids.
    """
    num_queries = int(query.shape[2 + axis])
    offsets = 2 * max(num_queries, num_keys) - 1
    if len(table) != offsets:
        table = F.interpolate(table.T[None], offsets, mode="linear")[0].T
    embeddings = table[_offsets(num_queries, num_keys, table.device)]
    return torch.einsum(f"nathwc,{'thw'[axis]}kc->nathwk", query, embeddings)
