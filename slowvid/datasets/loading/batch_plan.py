"""Which samples each training step draws. It is all arithmetic, so any step can be looked up."""

import bisect
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from slowvid.utils.clock import Clock
from slowvid.utils.errors import UserError
from slowvid.utils.types import Phase


class GlobalBatch(NamedTuple):
    """One step's batch over all ranks: a slice of one data set's shuffled order."""

    source: int  # The index of the training set.
    epoch: int  # Which pass over that training set.
    start: int  # Where the slice starts in the shuffled order.
    size: int
    options: Mapping[str, int]  # They become `SampleKey.options`.
    samples_before: int  # How many samples all earlier steps of the run drew.


class BatchPlan:
    """The batches of a run. They depend on the global batch size, not on the number of ranks.

    Args:
        lengths: The number of samples in one pass over each training set.
        batch_size: The global batch size.
        max_epochs: The length of the run in epochs.
        max_steps: If not 0, the length of the run in steps, in place of `max_epochs`.
        drop_last: Whether to drop a pass's last batch if it is incomplete.
        workflow: (training set, number of steps) pairs, which the run cycles through. An epoch is
            then as many steps as one pass over every training set would take.
        phases: Takes an epoch and the number of epochs, and returns the phases that the epoch's
            steps cycle through. A phase may multiply the batch size, as in multigrid training.
    """

    def __init__(
        self,
        lengths: Sequence[int],
        batch_size: int,
        *,
        max_epochs: int,
        max_steps: int = 0,
        drop_last: bool = True,
        workflow: Sequence[tuple[int, int]] = (),
        phases: Callable[[int, int], Sequence[Phase]] = lambda epoch, num_epochs: [Phase()],
    ) -> None:
        self.batch_size = batch_size
        self._drop_last = drop_last
        self._workflow = workflow
        self._phases = phases
        self._steps_per_pass = [self._count_steps(length, [batch_size]) for length in lengths]
        default_steps_per_epoch = sum(self._steps_per_pass)
        self.num_epochs = (
            math.ceil(max_steps / default_steps_per_epoch) if max_steps else max_epochs
        )
        # For each epoch, and for the end of the run: how many steps and samples come before it.
        self._first_steps, self._first_samples = [0], [0]
        for epoch in range(self.num_epochs):
            sizes = self._batch_sizes(epoch)
            if set(sizes) == {batch_size}:
                steps = default_steps_per_epoch
            elif max_steps or workflow:
                raise UserError(
                    "This method varies the batch size, so it cannot run with SOLVER.MAX_ITER "
                    "or TRAIN.WORKFLOW."
                )
            else:
                steps = self._count_steps(lengths[0], sizes)
            self._first_steps.append(self._first_steps[-1] + steps)
            self._first_samples.append(self._first_samples[-1] + _cycle_sum(sizes, steps))
        self.num_steps = max_steps or self._first_steps[-1]

    def first_step(self, epoch: int) -> int:
        return self._first_steps[epoch]

    def clock(self, step: int) -> Clock:
        """Return a step's position in its epoch and in the run."""
        epoch = bisect.bisect_right(self._first_steps, step) - 1
        first, following = self._first_steps[epoch : epoch + 2]
        return Clock(step, self.num_steps, epoch, self.num_epochs, step - first, following - first)

    def draw(self, step: int) -> GlobalBatch:
        """Return the global batch of a step."""
        clock = self.clock(step)
        phases, sizes = self._phases(clock.epoch, self.num_epochs), self._batch_sizes(clock.epoch)
        phase_index = clock.step_in_epoch % len(phases)
        source, epoch, start = 0, clock.epoch, _cycle_sum(sizes, clock.step_in_epoch)
        samples_before = self._first_samples[clock.epoch] + start
        if self._workflow:
            source, earlier_steps = self._place_in_workflow(step)
            epoch, batches = divmod(earlier_steps, self._steps_per_pass[source])
            start = batches * self.batch_size
        return GlobalBatch(
            source, epoch, start, sizes[phase_index], phases[phase_index].options, samples_before
        )

    def samples_in(self, steps: int) -> int:
        """Return how many samples the first `steps` steps draw."""
        if steps == 0:
            return 0
        last = self.draw(steps - 1)
        return last.samples_before + last.size

    def _batch_sizes(self, epoch: int) -> list[int]:
        """Return the global batch sizes that an epoch's steps cycle through."""
        phases = self._phases(epoch, self.num_epochs)
        return [self.batch_size * phase.batch_factor for phase in phases]

    def _count_steps(self, length: int, sizes: Sequence[int]) -> int:
        """Count the steps in a pass over `length` samples, when batches cycle through `sizes`."""
        if max(sizes) > length and self._drop_last:
            raise UserError(
                f"The global batch ({max(sizes)}) is larger than the training set ({length} "
                "samples). Lower TRAIN.BATCH_SIZE."
            )
        cycles, rest = divmod(length, sum(sizes))
        ends = list(itertools.accumulate(sizes))
        whole_batches = bisect.bisect_right(ends, rest)
        steps = cycles * len(sizes) + whole_batches
        has_partial_batch = rest > sum(sizes[:whole_batches])
        if has_partial_batch and not self._drop_last:
            steps += 1
        return steps

    def _place_in_workflow(self, step: int) -> tuple[int, int]:
        """Return the step's training set, and how many earlier steps drew from that set."""
        ends = list(itertools.accumulate(steps for _, steps in self._workflow))
        cycles, offset = divmod(step, ends[-1])
        source = self._workflow[bisect.bisect_right(ends, offset)][0]
        earlier_steps = 0
        for (entry_source, steps), end in zip(self._workflow, ends, strict=True):
            if entry_source == source:
                entry_start = end - steps
                steps_in_this_cycle = min(max(offset - entry_start, 0), steps)
                earlier_steps += cycles * steps + steps_in_this_cycle
        return source, earlier_steps


def _cycle_sum(sizes: Sequence[int], count: int) -> int:
    """Sum the first `count` entries of `sizes` repeated without end."""
    cycles, rest = divmod(count, len(sizes))
    return cycles * sum(sizes) + sum(sizes[:rest])
