"""The base class of the tasks that train one registered model on uint8 clips."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from slowvid.config import CfgNode
from slowvid.datasets import ClipPipeline, Dataset
from slowvid.datasets.pipeline import DEVICE_KEYS
from slowvid.models import build_model, pack_pathways, pathway_alpha
from slowvid.runtime.text import embed_prompts
from slowvid.tasks.base import Nets, Task
from slowvid.tasks.cost import describe_cost
from slowvid.tasks.extra_inputs import inputs_in
from slowvid.tasks.probabilities import try_on_a_copy
from slowvid.utils.types import Batch


class ClipTask(Task):
    """A task with one network, "model", which `MODEL.MODEL_NAME` names.

    A subclass's `train_step` gives the network `self.pathways(self.pipeline.on_device(clips))`.

    Args:
        cfg: The run's config.

    Attributes:
        pipeline: Augments and normalises clips on the device.
    """

    recipe_keys: Sequence[str] = DEVICE_KEYS

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__(cfg)
        self.pipeline = ClipPipeline.from_config(cfg)
        self._alpha = pathway_alpha(cfg)

    def build_nets(self) -> dict[str, nn.Module]:
        net = build_model(self.cfg)
        embed_prompts(net, self.cfg)
        return {"model": net}

    def before_first_step(self, nets: Nets, training_sets: Mapping[str, Dataset]) -> None:
        """Check on random clips that a user's model gives probabilities in eval mode."""

        def evaluate(net: nn.Module) -> None:
            size = self.cfg.DATA.TRAIN_CROP_SIZE
            shape = (2, self.cfg.DATA.NUM_FRAMES, size, size, 3)
            clips = torch.randint(256, shape, dtype=torch.uint8, device=self._device())
            self.eval_step({"model": net}, self.example_batch(clips))

        try_on_a_copy(evaluate, next(iter(nets.values())), self.cfg, self._device())

    def uses_all_parameters(self) -> bool:
        # A published backbone may keep parameters that only its pre-training used.
        return not (self.cfg.MODEL.DETACH_FINAL_FC or self.cfg.MODEL.BACKBONE)

    def describe(self, nets: Nets) -> str:
        net = next(iter(nets.values()))
        frames, size = self.cfg.DATA.NUM_FRAMES, self.cfg.DATA.TEST_CROP_SIZE
        device = self._device()
        clip = torch.zeros(1, frames, size, size, 3, dtype=torch.uint8, device=device)
        cost = describe_cost(net, self.example_inputs(clip), device)
        return f"{super().describe(nets)}. One test view of {frames}x{size}x{size}: {cost}."

    def example_inputs(self, clip: Tensor) -> tuple[Any, ...]:
        """Build the main network's arguments, to count its FLOPs.

        Args:
            clip: uint8 1 x T x H x W x 3.

        Returns:
            The positional arguments of the network's `forward`.
        """
        return (self.pathways(clip),)

    def example_batch(self, clips: Tensor) -> Batch:
        """Build a batch with made-up labels, to try a user's model before training.

        Args:
            clips: uint8 N x T x H x W x 3.

        Returns:
            A batch for `eval_step`.
        """
        return {"frames": clips[:, None], "label": clips.new_zeros(len(clips), dtype=torch.long)}

    def grad_cam_inputs(self, clips: Tensor) -> list[Tensor] | None:
        return self.pathways(clips)

    def pathways(self, frames: Tensor) -> list[Tensor]:
        """Normalise clips, and pack them as the model's input.

        Args:
            frames: N x T x H x W x 3, from 0 to 255.

        Returns:
            N x 3 x T x H x W for each pathway. SlowFast has two, and its slow one has fewer frames.
        """
        return pack_pathways(self.pipeline.normalize(frames), self._alpha)

    def extra_inputs(self, batch: Batch) -> dict[str, Tensor]:
        """Take the fields of `INPUTS.EXTRA` from a batch, to pass to the model as `inputs`.

        Args:
            batch: Each extra input in it is N x views x the input's shape.

        Returns:
            Each field as (N * views) x its shape, to match `batch["frames"].flatten(0, 1)`.
        """
        return inputs_in(batch, self.pipeline.inputs)

    def _device(self) -> torch.device:
        return torch.device("cuda" if self.cfg.NUM_GPUS and torch.cuda.is_available() else "cpu")
