"""The plain values that pass between data sets, tasks, meters and the engine."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

#: Collated samples, on the device. The loader adds `index`: each sample's item in its data set.
Batch = dict[str, Any]
#: One line of metrics.jsonl.
Record = dict[str, Any]


@dataclass
class Output:
    """What a task's step returns for a batch of N samples.

    Attributes:
        scalars: Batch means such as `loss`, logged under their names. A NaN or infinite value
            stops the run.
        values: Whatever the task's metrics read, such as `scores` of shape N x classes.
        pictures: Images or clips for the hooks that save visualisations. They are RGB, in uint8 or
            from 0 to 1, and N x 3 x H x W or N x T x 3 x H x W.
    """

    scalars: dict[str, Tensor] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)
    pictures: dict[str, Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class Phase:
    """How a training step draws its samples. Multigrid training, for one, varies this.

    Attributes:
        batch_factor: Multiplies `TRAIN.BATCH_SIZE`.
        options: Reaches the data set as `SampleKey.options`, such as {"crop_size": 112}.
    """

    batch_factor: int = 1
    options: Mapping[str, int] = field(default_factory=dict)
