"""The transformer that mixes appearance, motion and word tokens, within and across frames."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class SelfAttention(nn.Module):
    """Multi-head self-attention, with a layer norm before it and a residual connection."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.out = nn.Linear(width, width, bias=False)

    def forward(self, x: Tensor, is_key: Tensor | None = None) -> Tensor:
        """`x` is N x L x C. Only the tokens that the N x L `is_key` marks are attended to."""
        qkv = self.qkv(self.norm(x)).unflatten(-1, (3, self.heads, -1))
        query, key, value = qkv.permute(2, 0, 3, 1, 4)  # Each is N x heads x L x head width.
        mask = None if is_key is None else is_key[:, None, None]
        mixed = F.scaled_dot_product_attention(query, key, value, mask)
        return x + self.out(mixed.transpose(1, 2).flatten(2))


class VideoLayer(nn.Module):
    """Attention over each frame's tokens, then over all frames' appearance tokens, then an MLP."""

    def __init__(self, width: int, heads: int, mlp_width: int, dropout: float) -> None:
        super().__init__()
        self.across_modalities = SelfAttention(width, heads)
        self.across_time = SelfAttention(width, heads)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, mlp_width),
            nn.GELU(),
            nn.Dropout(dropout),
            nn.Linear(mlp_width, width),
            nn.Dropout(dropout),
        )

    def forward(self, x: Tensor, is_key: Tensor, cells: int) -> Tensor:
        """Map N x T x tokens x C to the same shape.

        A frame's first `cells` tokens are appearance. `is_key`, NT x tokens, is false for padding.
        """
        x = self.across_modalities(x.flatten(0, 1), is_key).view_as(x)
        appearance, others = x[:, :, :cells], x[:, :, cells:]
        appearance = self.across_time(appearance.flatten(1, 2)).view_as(appearance)
        x = torch.cat([appearance, others], dim=2)
        return x + self.mlp(x)


class VideoTransformer(nn.Module):
    """A stack of `VideoLayer`s. A frame's tokens are its appearance, its motion and the words."""

    def __init__(self, width: int, layers: int, heads: int, mlp_width: int, dropout: float) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            VideoLayer(width, heads, mlp_width, dropout) for _ in range(layers)
        )

    def forward(self, appearance: Tensor, motion: Tensor, words: Tensor, is_word: Tensor) -> Tensor:
        """Return the last frame's appearance, N x C x H x W.

        `appearance` and `motion` are N x T x C x H x W, `words` N x L x C, and `is_word` N x L.
        """
        num_frames, grid = appearance.shape[1], appearance.shape[-2:]
        cells = grid.numel()
        visual = [stream.flatten(3).mT for stream in (appearance, motion)]
        x = torch.cat([*visual, words[:, None].expand(-1, num_frames, -1, -1)], dim=2)
        is_key = F.pad(is_word, (2 * cells, 0), value=True).repeat_interleave(num_frames, dim=0)
        for layer in self.layers:
            x = layer(x, is_key, cells)
        return x[:, -1, :cells].unflatten(1, grid).permute(0, 3, 1, 2)
