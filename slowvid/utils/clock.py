"""The optimizer step is the only clock: learning rates, periods and freezing follow from it."""

from typing import NamedTuple

__all__ = ["Clock"]


class Clock(NamedTuple):
    """Where one optimizer step lies in the run. Steps and epochs count from 0.

    Attributes:
        step: The step's number in the whole run.
        num_steps: The number of steps in the run.
        epoch: The epoch that the step is in.
        num_epochs: The number of epochs in the run.
        step_in_epoch: The step's number within its epoch.
        steps_in_epoch: The number of steps in this epoch.
    """

    step: int
    num_steps: int
    epoch: int
    num_epochs: int
    step_in_epoch: int
    steps_in_epoch: int

    @property
    def fractional_epoch(self) -> float:
        """The epochs completed before this step, such as 2.5 in the middle of the third epoch."""
        return self.epoch + self.step_in_epoch / self.steps_in_epoch

    @property
    def ends_epoch(self) -> bool:
        """Whether this is the last step of its epoch."""
        return self.step_in_epoch + 1 == self.steps_in_epoch

    @property
    def ends_run(self) -> bool:
        """Whether this is the last step of the run."""
        return self.step + 1 == self.num_steps


class Period(NamedTuple):
    """A schedule: every `length` epochs or steps, once `start` of them are done. 0 means never."""

    length: int
    unit: str = "epoch"
    start: int = 0

    def ends_with(self, clock: Clock) -> bool:
        """Tell whether the period is over once the clock's step has been taken."""
        if self.length == 0 or (self.unit == "epoch" and not clock.ends_epoch):
            return False
        done = 1 + (clock.epoch if self.unit == "epoch" else clock.step)
        return done >= self.start and done % self.length == 0
