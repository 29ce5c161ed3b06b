"""Hooks that cut a job short, so that any config runs in a second or two."""

import os
import signal

from slowvid.engine import Hook

SHORT_RUN = f"{__name__}.ShortRun"
TWO_STEPS = f"{__name__}.TwoSteps"
STOP_EARLY = f"{__name__}.StopAfterFirstStep"


class ShortRun(Hook):
    """Ends training after 7 steps, by when every tiny config has switched on all its parts."""

    def after_step(self, run, clock, batch, out):
        if run.step == 6:  # The ranks agree on it in the next step.
            run.end_training()


class TwoSteps(Hook):
    """Ends training as soon as there is a checkpoint for other commands to use."""

    def after_step(self, run, clock, batch, out):
        run.end_training()


class StopAfterFirstStep(Hook):
    def after_step(self, run, clock, batch, out):
        if run.step == 1:
            os.kill(os.getpid(), signal.SIGTERM)
