"""Which samples each training step draws. It is all arithmetic, so any step can be looked up."""

import bisect
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from slowvid.utils.clock import Clock
from slowvid.utils.errors import UserError
from slowvid.utils.types import Phase


class Draw(NamedTuple):
    """One step's global batch: a slice of one set's shuffled order."""

    source: int  # Which training set.
    epoch: int  # Which pass over that set.
    start: int
    size: int
    options: Mapping[str, int]
    samples_before: int  # In the whole run.


class BatchPlan:
    """The steps of a run. It depends on the global batch size, and not on the number of ranks.

    `lengths` has each set's samples per pass. `workflow` repeats (set, steps) entries; with it,
    an epoch is as many steps as one pass over each set would take. `max_steps`, if not 0, ends
    the run in place of `max_epochs`.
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
        self._pass_steps = [self._count_steps(length, [batch_size]) for length in lengths]
        plain_epoch = sum(self._pass_steps)
        self.num_epochs = -(-max_steps // plain_epoch) if max_steps else max_epochs
        self._first_steps, self._first_samples = [0], [0]
        for epoch in range(self.num_epochs):
            sizes = self._sizes(epoch)
            if set(sizes) == {batch_size}:
                steps = plain_epoch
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
        epoch = bisect.bisect_right(self._first_steps, step) - 1
        first, following = self._first_steps[epoch : epoch + 2]
        return Clock(step, self.num_steps, epoch, self.num_epochs, step - first, following - first)

    def draw(self, step: int) -> Draw:
        clock = self.clock(step)
        phases, sizes = self._phases(clock.epoch, self.num_epochs), self._sizes(clock.epoch)
        turn = clock.step_in_epoch % len(phases)
        source, epoch, start = 0, clock.epoch, _cycle_sum(sizes, clock.step_in_epoch)
        samples_before = self._first_samples[clock.epoch] + start
        if self._workflow:
            source, earlier_steps = self._place_in_workflow(step)
            epoch, batches = divmod(earlier_steps, self._pass_steps[source])
            start = batches * self.batch_size
        return Draw(source, epoch, start, sizes[turn], phases[turn].options, samples_before)

    def samples_in(self, steps: int) -> int:
        """Return how many samples the first `steps` steps draw."""
        if steps == 0:
            return 0
        last = self.draw(steps - 1)
        return last.samples_before + last.size

    def _sizes(self, epoch: int) -> list[int]:
        return [self.batch_size * p.batch_factor for p in self._phases(epoch, self.num_epochs)]

    def _count_steps(self, length: int, sizes: Sequence[int]) -> int:
        if max(sizes) > length and self._drop_last:
            raise UserError(
                f"The global batch ({max(sizes)}) is larger than the training set ({length} "
                "samples). Lower TRAIN.BATCH_SIZE."
            )
        cycles, rest = divmod(length, sum(sizes))
        ends = list(itertools.accumulate(sizes))
        whole = bisect.bisect_right(ends, rest)
        has_partial_batch = rest > sum(sizes[:whole])
        return cycles * len(sizes) + whole + (has_partial_batch and not self._drop_last)

    def _place_in_workflow(self, step: int) -> tuple[int, int]:
        """Return the step's set, and how many earlier steps drew from that set."""
        ends = list(itertools.accumulate(steps for _, steps in self._workflow))
        cycles, offset = divmod(step, ends[-1])
        source = self._workflow[bisect.bisect_right(ends, offset)][0]
        return source, sum(
            cycles * steps + min(max(offset - (end - steps), 0), steps)
            for (other, steps), end in zip(self._workflow, ends, strict=True)
            if other == source
        )


def _cycle_sum(sizes: Sequence[int], count: int) -> int:
    """Sum the first `count` entries of `sizes` repeated without end."""
    cycles, rest = divmod(count, len(sizes))
    return cycles * sum(sizes) + sum(sizes[:rest])
