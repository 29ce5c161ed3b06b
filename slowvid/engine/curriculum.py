"""Adding the options of `TRAIN.CURRICULUM` to any task's phases."""

import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence

from slowvid.datasets import Dataset
from slowvid.utils.errors import UserError, did_you_mean
from slowvid.utils.types import Phase

logger = logging.getLogger(__name__)

Phases = Callable[[int, int], Sequence[Phase]]
Stages = Sequence[tuple[float, Mapping[str, int]]]


def with_curriculum(phases: Phases, stages: Stages, datasets: Sequence[Dataset]) -> Phases:
    """Like `phases`, the result is a pure function of the epoch, so a resume needs no state."""
    if not stages:
        return phases
    _check_names({name for _, options in stages for name in options}, datasets)

    def staged(epoch: int, num_epochs: int) -> list[Phase]:
        due, own = options_due(stages, epoch, num_epochs), phases(epoch, num_epochs)
        return [dataclasses.replace(phase, options={**phase.options, **due}) for phase in own]

    return staged


def options_due(stages: Stages, epoch: int, num_epochs: int) -> dict[str, int]:
    begun = (options for fraction, options in stages if round(fraction * num_epochs) <= epoch)
    return {name: value for options in begun for name, value in options.items()}


def _check_names(names: set[str], datasets: Sequence[Dataset]) -> None:
    declared = [dataset.sample_options for dataset in datasets]
    known = {name for options in declared for name in options or ()}
    for name in sorted(names - known):
        problem = f"TRAIN.CURRICULUM sets {name}, which no training set lists in `sample_options`"
        if None not in declared:
            raise UserError(f"{problem}.{did_you_mean(name, known)}")
        logger.warning(f"{problem}. It has no effect unless one reads it from `SampleKey.options`.")
