"""Position embeddings for tokens on a T x H x W grid: sinusoidal, resized and relative."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Grid = tuple[int, int, int]


def sinusoids(grid: Grid, dim: int) -> Tensor:
    """Return fixed sinusoidal embeddings, THW x dim.

    A quarter of the channels encode time, 3/8 the column, and 3/8 the row.
    """
    axes = [torch.arange(size, dtype=torch.float64) for size in grid]
    times, rows, columns = torch.meshgrid(*axes, indexing="ij")
    parts = []
    for position, num_frequencies in (
        (times, dim // 8),
        (columns, dim * 3 // 16),
        (rows, dim * 3 // 16),
    ):
        exponents = position.new_tensor(range(num_frequencies)) / num_frequencies
        angles = position.reshape(-1, 1) / 10000**exponents
        parts += [angles.sin(), angles.cos()]
    return torch.cat(parts, dim=1)


def resize_table(table: Tensor, grid: Grid, new_grid: Grid) -> Tensor:
    """Interpolate a 1 x THW x C table of absolute positions to another grid."""
    if grid == new_grid:
        return table
    volume = table.unflatten(1, grid).movedim(-1, 1)
    return F.interpolate(volume, new_grid, mode="trilinear").flatten(2).transpose(1, 2)


def _cached_unless_traced(build: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Cache a function that builds a constant tensor, except under tracing or compilation.

    The tensor is built outside inference mode, so that training can use the cached tensor too.
    """
    cached = functools.lru_cache(256)(torch.inference_mode(False)(build))

    def wrapper(*arguments: Any) -> Tensor:
        is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
        return build(*arguments) if is_traced else cached(*arguments)

    return wrapper


@_cached_unless_traced
def _offsets(num_queries: int, num_keys: int, device: torch.device) -> Tensor:
    """Return queries x keys: each pair's row in a table of relative position embeddings."""
    query_step, key_step = max(num_keys / num_queries, 1.0), max(num_queries / num_keys, 1.0)
    query_positions = torch.arange(num_queries, device=device)[:, None] * query_step
    key_positions = torch.arange(num_keys, device=device) * key_step
    return (query_positions - key_positions + (num_keys - 1) * key_step).long()


def coordinates(grid: Grid, device: torch.device) -> Tensor:
    """Return each token's frame, row and column, THW x 3."""
    return torch.cartesian_prod(*(torch.arange(size, device=device) for size in grid))


@_cached_unless_traced
def one_hot_coordinates(
    grid: Grid,
    axes: tuple[int, ...],
    padding: tuple[int, ...],
    dtype: torch.dtype,
    device: torch.device,
) -> Tensor:
    """Return each token's one-hot coordinates along `axes`, concatenated and then zero-padded."""
    positions = coordinates(grid, device)
    columns = [positions[:, axis, None] == torch.arange(grid[axis], device=device) for axis in axes]
    return F.pad(torch.cat(columns, dim=1).to(dtype), padding)


def relative_terms(query: Tensor, table: Tensor, axis: int, num_keys: int) -> Tensor:
    """Compute the relative position term of the attention scores, along one axis of the grid.

    Args:
        query: N x heads x T x H x W x C.
        table: An embedding of C values for each offset between a query and a key. Offsets are
            counted in steps of the finer of the two grids.
        axis: 0 for time, 1 for height, 2 for width.
        num_keys: The size of the keys' grid along `axis`.

    Returns:
        N x heads x T x H x W x `num_keys`: the term for a key at each position along `axis`.
    """
    num_queries = int(query.shape[2 + axis])
    num_offsets = 2 * max(num_queries, num_keys) - 1
    if len(table) != num_offsets:
        table = F.interpolate(table.T[None], num_offsets, mode="linear")[0].T
    embeddings = table[_offsets(num_queries, num_keys, table.device)]
    axis_letter = "thw"[axis]
    return torch.einsum(f"nathwc,{axis_letter}kc->nathwk", query, embeddings)
