"""`TRAIN.CURRICULUM`: sample options, such as the number of frames, that change during a run."""

import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence

from slowvid.datasets import Dataset
from slowvid.utils.errors import UserError, did_you_mean
from slowvid.utils.types import Phase

logger = logging.getLogger(__name__)

#: A task's `phases` method: from the epoch and the number of epochs to that epoch's batch shapes.
Phases = Callable[[int, int], Sequence[Phase]]
#: For each stage, the fraction of the run at which it starts, and the sample options that it sets.
Stages = Sequence[tuple[float, Mapping[str, int]]]


def with_curriculum(phases: Phases, stages: Stages, datasets: Sequence[Dataset]) -> Phases:
    """Return `phases` with the curriculum's options added to each phase.

    The result is still a pure function of the epoch, so a resume needs no state.
    """
    if not stages:
        return phases
    _check_names({name for _, options in stages for name in options}, datasets)

    def phases_with_options(epoch: int, num_epochs: int) -> list[Phase]:
        options = options_due(stages, epoch, num_epochs)
        return [
            dataclasses.replace(phase, options={**phase.options, **options})
            for phase in phases(epoch, num_epochs)
        ]

    return phases_with_options


def options_due(stages: Stages, epoch: int, num_epochs: int) -> dict[str, int]:
    """Return the options in force in an epoch. A later stage overrides an earlier stage."""
    in_force: dict[str, int] = {}
    for start_fraction, options in stages:
        if round(start_fraction * num_epochs) <= epoch:
            in_force.update(options)
    return in_force


def _check_names(names: set[str], datasets: Sequence[Dataset]) -> None:
    """Raise an error for an option that no data set reads, or warn if a data set does not say."""
    declared = [dataset.sample_options for dataset in datasets]
    known = {name for options in declared for name in options or ()}
    for name in sorted(names - known):
        problem = f"TRAIN.CURRICULUM sets {name}, which no training set lists in `sample_options`"
        if None not in declared:
            raise UserError(f"{problem}.{did_you_mean(name, known)}")
        logger.warning(
            f"{problem}. It has no effect unless a data set reads it from `SampleKey.options`."
        )
