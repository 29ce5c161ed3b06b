"""Copies of what a training step changes, so that the step can be undone."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

from slowvid.utils.tensors import BufferSnapshot, local_shard, map_tensors


class StepBackup:
    """Holds copies of tensors, which `restore` writes back.

    A new backup has the modules' buffers, which every forward pass may change.
    """

    def __init__(self, modules: Iterable[nn.Module]) -> None:
        self._restorers: list[Callable[[], None]] = []
        self.add_buffers(modules)

    def add_buffers(self, modules: Iterable[nn.Module]) -> None:
        self._restorers.append(BufferSnapshot(modules, recurse=False).restore)

    @torch.no_grad()
    def add_tensors(self, tensors: Iterable[Tensor]) -> None:
        originals = [local_shard(tensor) for tensor in tensors]
        if originals:
            copies = [torch.empty_like(tensor) for tensor in originals]
            torch._foreach_copy_(copies, originals)
            self._restorers.append(lambda: torch._foreach_copy_(originals, copies))

    def add_optimizer(self, optimizer: torch.optim.Optimizer) -> None:
        """Copy an optimizer's state and its parameters."""
        tensors: list[Tensor] = []

        def collect(tensor: Tensor) -> Tensor:
            tensors.append(tensor)
            return tensor

        # This copies the dicts and lists, which a step may change too, but not their tensors.
        state = map_tensors(collect, optimizer.state)
        groups = map_tensors(collect, optimizer.param_groups)
        # Adam's step counters may be on the CPU. Without them, one kernel copies the rest.
        self.add_tensors(tensor for tensor in tensors if tensor.dim() == 0)
        self.add_tensors(tensor for tensor in tensors if tensor.dim() > 0)

        def restore_containers() -> None:
            optimizer.state.clear()
            optimizer.state.update(state)
            for group, saved_group in zip(optimizer.param_groups, groups, strict=True):
                group.clear()
                group.update(saved_group)

        self._restorers.append(restore_containers)

    def add_scaler(self, scaler: torch.amp.GradScaler) -> None:
        # The scaler's public `state_dict` would wait for the GPU.
        if scaler.is_enabled() and scaler._scale is not None and scaler._growth_tracker is not None:
            self.add_tensors([scaler._scale])
            self.add_tensors([scaler._growth_tracker])

    @torch.no_grad()
    def restore(self) -> None:
        """Write the copies back. Of several copies of a tensor, the earliest is written last."""
        for restore in reversed(self._restorers):
            restore()
