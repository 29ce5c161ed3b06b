"""The heads that a probe trains side by side, and of which it keeps the best."""

import copy
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from slowvid.models.pretrained.head import FeatureHead
from slowvid.tasks.extra_inputs import Inputs
from slowvid.tasks.probe.prompts import PROMPT_WEIGHTS, PromptClassifier


class CandidateHeads(nn.Module):
    """Copies of a head that train side by side, each with its own learning rate and weight decay.

    Args:
        head: The head to copy.
        factors: For each copy, the factors on `SOLVER.BASE_LR` and on `SOLVER.WEIGHT_DECAY`.
        has_prompts: Whether a zero-shot classifier may be added to the best head.
    """

    #: The index of the head that has been the best on validation.
    chosen: Tensor

    def __init__(
        self, head: FeatureHead, factors: Sequence[tuple[float, float]], has_prompts: bool = False
    ) -> None:
        super().__init__()
        self.factors = factors
        self.heads: Any = nn.ModuleList(copy.deepcopy(head) for _ in factors)
        self.register_buffer("chosen", torch.zeros((), dtype=torch.long))
        #: A copy of `chosen` on the host. Reading the buffer in each step would wait for the GPU.
        self.chosen_index = 0
        self.prompts: PromptClassifier | None = None
        if has_prompts:
            self.prompts = PromptClassifier(cast(nn.Linear, head.projection))
        self._initial_weights = {
            name: weight.detach().clone() for name, weight in head.named_parameters()
        }
        self.register_load_state_dict_post_hook(CandidateHeads._read_chosen)

    def choose(self, index: int) -> None:
        """Mark a head as the best."""
        self.chosen.fill_(index)
        self.chosen_index = index

    def _read_chosen(self, incompatible_keys: object) -> None:
        self.chosen_index = int(self.chosen)

    def lr_and_weight_decay_factors(self, parameter_name: str) -> tuple[float, float]:
        """Give the optimizer the factors of a parameter, whose name is like "heads.2.weight"."""
        head_index = int(parameter_name.split(".")[1])
        return self.factors[head_index]

    def forward(self, features: Tensor, inputs: Inputs | None = None) -> Tensor:
        """Turn N x views x (1 + steps) x width into heads x N x views x classes."""
        return torch.stack([apply_to_views(head, features, inputs) for head in self.heads])

    @property
    def prompt_weights(self) -> Sequence[float]:
        """The factors on the prompts' classifier among which to choose."""
        return PROMPT_WEIGHTS if self.prompts else (0.0,)

    def scores(
        self, index: int, prompt_weight: float | Tensor, features: Tensor, inputs: Inputs | None
    ) -> Tensor:
        """Return N x views x classes from one head, with the prompts' classifier added to it."""
        head = self.heads[index]
        replaced = self.prompts.added_to(head.projection, prompt_weight) if self.prompts else {}
        arguments = ([features.flatten(0, 1)], None, inputs)
        rows = torch.func.functional_call(head, replaced, arguments)
        return rows.unflatten(0, features.shape[:2])

    def chosen_state(self) -> dict[str, Tensor]:
        """Return the state dict of the best head, with the prompts' classifier added to it."""
        head = self.heads[self.chosen_index]
        state = head.state_dict()
        if self.prompts:
            state.update(self.prompts.added_to(head.projection, self.prompts.chosen_weight))
        return state

    def at_initial_weights(self) -> "CandidateHeads":
        """Return a copy on the CPU with the initial weights, and the fitted standardisation."""
        fresh = copy.deepcopy(self).cpu()
        for head in fresh.heads:
            head.load_state_dict(self._initial_weights, strict=False)
        return fresh

    def only_chosen(self) -> "CandidateHeads":
        """Return a copy on the CPU that has only the best head, at its initial weights."""
        fresh = self.at_initial_weights()
        fresh.heads = nn.ModuleList([fresh.heads[self.chosen_index]])
        fresh.factors = [self.factors[self.chosen_index]]
        fresh.choose(0)
        return fresh


def apply_to_views(head: nn.Module, features: Tensor, inputs: Inputs | None) -> Tensor:
    """Turn N x views x (1 + steps) x width into N x views x classes."""
    return head([features.flatten(0, 1)], None, inputs).unflatten(0, features.shape[:2])


@torch.no_grad()
def classifier_inputs(head: FeatureHead, features: Tensor, inputs: Inputs | None) -> Tensor:
    """Return what a head's linear layer reads of N videos, averaged over their views: N x width."""
    rows = head.pool([features.flatten(0, 1)], None)
    if head.fusion is not None:
        rows = head.fusion(rows, inputs)
    return rows.mean(1).unflatten(0, features.shape[:2]).mean(1)
