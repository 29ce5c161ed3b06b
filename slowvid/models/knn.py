"""The memory bank of the k-nearest-neighbour monitor, which tracks pre-training's progress."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn


class KnnBank(nn.Module):
    """Stores each training video's latest embedding, and the video's label or -1.

    A new bank has no labels, like the bank in PySlowFast's checkpoints, until `reset` adds them.
    Loading a state dict resizes the bank to the saved length.
    """

    #: length x 1 x D.
    memory: Tensor
    labels: Tensor | None

    def __init__(self, length: int, dim: int) -> None:
        super().__init__()
        self.register_buffer("memory", torch.zeros(length, 1, dim))
        self.register_buffer("labels", None)
        self.register_load_state_dict_pre_hook(_resize_to_checkpoint)

    def reset(self, length: int) -> None:
        """Replace the contents by `length` empty, unlabelled rows."""
        self.memory = self.memory.new_zeros(length, *self.memory.shape[1:])
        self.labels = torch.full((length,), -1, device=self.memory.device)

    def remember(self, indices: Tensor, embeddings: Tensor, labels: Tensor) -> None:
        """Store N x D embeddings and N labels. Indices beyond the bank's length wrap around."""
        assert self.labels is not None
        rows = indices % len(self.labels)
        # Duplicate writes to a row race on a GPU, so every duplicate writes the last duplicate's
        # values.
        last_duplicate = (rows[:, None] == rows).cumsum(1).argmax(1)
        self.memory[rows, 0] = embeddings[last_duplicate].to(self.memory.dtype)
        self.labels[rows] = labels[last_duplicate]

    def votes(self, embeddings: Tensor, neighbours: int, temperature: float) -> Tensor:
        """Classify embeddings by a weighted vote of their nearest labelled neighbours.

        Args:
            embeddings: N x D, of unit length.
            neighbours: How many neighbours vote.
            temperature: A neighbour's weight is proportional to exp(similarity / temperature).

        Returns:
            N x classes, where each row sums to 1. The largest label in the bank sets the number of
            classes, so a bank without labels gives N x 0.
        """
        if self.labels is None or not (self.labels >= 0).any():
            return embeddings.new_zeros(len(embeddings), 0)
        labelled = self.labels >= 0
        with torch.autocast(embeddings.device.type, enabled=False):
            similarities = (embeddings @ self.memory[:, 0].T).masked_fill(~labelled, -torch.inf)
        nearest = similarities.topk(min(neighbours, int(labelled.sum())))
        shares = embeddings.new_zeros(len(embeddings), int(self.labels.max()) + 1)
        weights = (nearest.values / temperature).softmax(1)
        return shares.scatter_add_(1, self.labels[nearest.indices], weights)


def _resize_to_checkpoint(bank: KnnBank, state: Mapping[str, Tensor], prefix: str, *_: Any) -> None:
    memory = state.get(f"{prefix}memory")
    if memory is not None and memory.dim() == 3:
        bank.reset(len(memory))
        if f"{prefix}labels" not in state:
            bank.labels = None
