"""Positions of tokens on a T x H x W grid: fixed sinusoids, resizing, and relative terms."""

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


def relative_terms(query: Tensor, table: Tensor, axis: int, num_keys: int) -> Tensor:
    """Return what each query adds to its score for a key at each position along one axis.

    `query` is N x heads x T x H x W x C, and the result N x heads x T x H x W x `num_keys`.
    `table` has an embedding for each offset, counted in steps of the finer of the two grids.
    """
    num_queries = int(query.shape[2 + axis])
    offsets = 2 * max(num_queries, num_keys) - 1
    if len(table) != offsets:
        table = F.interpolate(table.T[None], offsets, mode="linear")[0].T
    query_step, key_step = max(num_keys / num_queries, 1.0), max(num_queries / num_keys, 1.0)
    of_queries = torch.arange(num_queries, device=table.device)[:, None] * query_step
    of_keys = torch.arange(num_keys, device=table.device) * key_step
    embeddings = table[(of_queries - of_keys + (num_keys - 1) * key_step).long()]
    return torch.einsum(f"nathwc,{'thw'[axis]}kc->nathwk", query, embeddings)
