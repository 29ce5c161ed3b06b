"""Stages of residual blocks, for any number of pathways."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch import Tensor, nn

from slowvid.models.layers import recompute
from slowvid.models.layers.blocks import (
    BasicBranch,
    BlockShape,
    BottleneckBranch,
    ChannelSeparatedBranch,
    NonLocalBlock,
    ResidualBlock,
    TimeThenSpaceBranch,
    X3DBranch,
)
from slowvid.models.layers.common import init_convolutions

_BRANCHES = {
    "bottleneck_transform": BottleneckBranch,
    "basic_transform": BasicBranch,
    "channel_separated": ChannelSeparatedBranch,
    "time_then_space": TimeThenSpaceBranch,
}


@dataclass(frozen=True)
class StagePlan:
    """The blocks of one pathway in one stage. `shape` describes the first block."""

    shape: BlockShape
    # The temporal kernel size of each block, which also sets the number of blocks.
    temporal_kernels: Sequence[int]
    # The indices of the blocks that a non-local block follows.
    nonlocal_after: Sequence[int] = ()
    nonlocal_pool: Sequence[int] = (1, 2, 2)
    nonlocal_groups: int = 1
    drop_rate: float = 0.0


@dataclass(frozen=True)
class BlockStyle:
    """The settings that all blocks of a network share."""

    # "x3d_transform", or one of `_BRANCHES`.
    transform: str = "bottleneck_transform"
    nonlocal_softmax: bool = False
    inplace_relu: bool = True
    zero_final_norm: bool = False
    zero_final_conv: bool = False
    # Whether to use activation checkpointing for each block.
    recompute: bool = False


class Stage(nn.ModuleDict):
    """A chain of named blocks for each pathway. Block `res0` of pathway 1 is `pathway1_res0`."""

    def __init__(self, chains: Sequence[dict[str, nn.Module]], recompute: bool = False) -> None:
        super().__init__()
        self.recompute = recompute
        #: For each pathway, the module names of its blocks, in the order in which they run.
        self.chains: list[list[str]] = []
        for pathway, chain in enumerate(chains):
            blocks = {f"pathway{pathway}_{name}": block for name, block in chain.items()}
            self.chains.append(list(blocks))
            for name, block in blocks.items():
                self.add_module(name, block)

    def forward(self, pathways: Sequence[Tensor]) -> list[Tensor]:
        outputs = []
        for x, names in zip(pathways, self.chains, strict=True):
            for name in names:
                x = recompute.call(getattr(self, name), x, recompute=self.recompute)
            outputs.append(x)
        return outputs


def residual_stage(plans: Sequence[StagePlan], style: BlockStyle) -> Stage:
    """Build a stage from one plan per pathway."""
    return Stage([_chain(plan, style) for plan in plans], style.recompute)


def init_residual_network(model: nn.Module, style: BlockStyle) -> None:
    """Initialise the convolutions, and make blocks start as the identity if the style says so."""
    init_convolutions(model)
    for module in model.modules():
        if isinstance(module, ResidualBlock):
            *_, final_conv, final_norm = module.branch2
            if style.zero_final_conv:
                nn.init.zeros_(final_conv.get_parameter("weight"))
            if style.zero_final_norm:
                nn.init.zeros_(final_norm.get_parameter("weight"))
        elif isinstance(module, NonLocalBlock) and style.zero_final_norm:
            nn.init.zeros_(module.bn.weight)


def _chain(plan: StagePlan, style: BlockStyle) -> dict[str, nn.Module]:
    """Build one pathway's blocks, by name. Only the first block strides and changes the width."""
    blocks: dict[str, nn.Module] = {}
    shape = plan.shape
    for index, kernel in enumerate(plan.temporal_kernels):
        shape = replace(shape, temporal_kernel=kernel)
        branch = _branch(shape, index, style)
        blocks[f"res{index}"] = ResidualBlock(shape, branch, plan.drop_rate, style.inplace_relu)
        if index in plan.nonlocal_after:
            blocks[f"nonlocal{index}"] = NonLocalBlock(
                shape.dim_out, plan.nonlocal_pool, style.nonlocal_softmax, plan.nonlocal_groups
            )
        shape = replace(shape, dim_in=shape.dim_out, stride=1, temporal_stride=1)
    return blocks


def _branch(shape: BlockShape, index: int, style: BlockStyle) -> nn.Sequential:
    if style.transform == "x3d_transform":
        return X3DBranch(shape, excite=index % 2 == 0, inplace=style.inplace_relu)
    return _BRANCHES[style.transform](shape, style.inplace_relu)
