"""Giving a task's model its extra inputs: adding their layers, and taking them from a batch."""

import contextlib
import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from slowvid.config import CfgNode
from slowvid.datasets import Dataset, DecodeError, SampleKey
from slowvid.datasets.inputs.base import ExtraInput
from slowvid.datasets.inputs.reader import InputReader, mark_field
from slowvid.models import VideoModel
from slowvid.models.fusion import Fusion, InputBlock, default_encoder
from slowvid.utils.errors import UserError
from slowvid.utils.seeding import seed_cpu
from slowvid.utils.types import Batch

#: By field name, a float32 tensor with a row for each clip. It is empty without extra inputs.
Inputs = Mapping[str, Tensor]


def inputs_argument(inputs: Inputs | None) -> dict[str, Inputs]:
    """Return the keyword argument `inputs`, or none if it is empty: users' code may lack it."""
    return {"inputs": inputs} if inputs else {}


def inputs_in(batch: Batch, reader: InputReader) -> dict[str, Tensor]:
    """Return a batch's extra inputs with one row for each view: (N * views) x their shape."""
    if missing := [name for name in reader.shapes if name not in batch]:
        raise UserError(
            f"INPUTS.EXTRA needs the field {missing[0]} in each sample, but the data set gives "
            "none. Derive it from VideoDataset, and let its `__getitem__` call that of its parent."
        )
    return {name: batch[name].flatten(0, 1) for name in reader.shapes}


def made_up_inputs(reader: InputReader, clips: Tensor) -> dict[str, Tensor]:
    """Return seeded noise in the shapes of the inputs for N clips, to trace or try a model."""
    generator = torch.Generator().manual_seed(len(clips))
    inputs = {}
    for name, shape in reader.shapes.items():
        is_mark = name not in reader.inputs
        size = (len(clips), *shape)
        values = torch.ones(size) if is_mark else torch.randn(size, generator=generator)
        inputs[name] = values.to(clips.device)
    return inputs


def add_fusion(model: nn.Module, reader: InputReader, cfg: CfgNode, is_linear: bool) -> None:
    """Let a model's head read the extra inputs, unless the model has a `forward` that takes them.

    Args:
        model: The newly built model, which is changed in place.
        reader: The inputs.
        cfg: The config.
        is_linear: Whether the head reads statistics of each input, in place of training encoders.
    """
    if type(model).forward is not VideoModel.forward:
        _check_own_forward(model, cfg)
        return
    head: Any = model.head
    if type(head.projection) is not nn.Linear:
        raise UserError(
            f"INPUTS.EXTRA widens a linear classifier, but {type(model).__name__} has a "
            f"{type(head.projection).__name__}. Give the model a `forward(pathways, inputs)`."
        )
    # The head is then the same under any MODEL.TUNING, so a frozen run's head can be tuned further.
    needs_no_encoder = all(extra.is_summary for extra in reader.inputs.values())
    width = 0 if is_linear or (cfg.MODEL.BACKBONE and needs_no_encoder) else cfg.INPUTS.WIDTH
    backbone_width = head.projection.in_features
    blocks = [
        _build_block(name, extra, width, backbone_width) for name, extra in reader.inputs.items()
    ]
    fusion = Fusion(blocks, backbone_width, width, cfg.INPUTS.USE_FRAMES)
    head.add_fusion(fusion, fusion.width)


def fit_standardisation(
    nets: Mapping[str, nn.Module],
    reader: InputReader,
    training_sets: Mapping[str, Dataset],
    max_videos: int,
) -> None:
    """Make the networks standardise each input by up to `max_videos` videos of each set."""
    modules = (module for net in nets.values() for module in net.modules())
    blocks = [module for module in modules if isinstance(module, InputBlock)]
    if not blocks:
        return
    samples, problem = [], ""
    for dataset in training_sets.values():
        # A random choice, because a list may repeat its classes in a regular pattern.
        for index in np.random.default_rng(0).permutation(len(dataset))[:max_videos].tolist():
            seed_cpu("extra inputs", index)  # So that every rank draws the same clip.
            try:
                sample = dataset[SampleKey(index)]
            except DecodeError as error:
                problem = str(error)
                continue
            fields = {name: sample[name][None, :1] for name in reader.shapes if name in sample}
            samples.append(inputs_in(fields, reader))
    if not samples:
        raise UserError(f"No training video can be read with its extra inputs. {problem}")
    inputs = {name: torch.cat([sample[name] for sample in samples]) for name in reader.shapes}
    for block in blocks:
        block.fit(inputs)


def takes_inputs(function: Any) -> bool:
    """Tell whether a function can be called with the keyword argument `inputs`."""
    with contextlib.suppress(TypeError):
        inspect.signature(function).bind_partial(inputs=None)
        return True
    return False


def _check_own_forward(model: nn.Module, cfg: CfgNode) -> None:
    name = type(model).__name__
    if cfg.MODEL.BACKBONE:
        raise UserError(
            f"With MODEL.HEAD {cfg.MODEL.HEAD}, the backbone is used as it was published, and "
            "cannot read INPUTS.EXTRA. Train a head with configs/finetune/frozen.yaml."
        )
    if not takes_inputs(model.forward):
        raise UserError(f"With INPUTS.EXTRA, {name} needs a `forward(self, pathways, inputs)`.")
    if not cfg.INPUTS.USE_FRAMES:
        raise UserError(f"INPUTS.USE_FRAMES has no effect in {name}, which has its own `forward`.")


def _build_block(name: str, extra: ExtraInput, width: int, backbone_width: int) -> InputBlock:
    """Build a block with an encoder of `width` features, or with a summary if `width` is 0."""
    mark = mark_field(name) if extra.is_optional else ""
    if not width:
        # Each of the backbone's standardised features has a variance of 1.
        variance = backbone_width if extra.is_summary else None
        return InputBlock(name, extra.shape, mark, extra.summarise, total_variance=variance)
    encoder = extra.build_encoder(width)
    if encoder is None:
        encoder = default_encoder(extra.shape, width)
    return InputBlock(name, extra.shape, mark, encoder=encoder, width=width)
