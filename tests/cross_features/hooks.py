import os
import signal

from slowvid.engine import Hook


class PlannedError(Exception):
    pass


class Interrupter(Hook):
    """Interrupts one job, once it has taken `steps_left` more steps."""

    steps_left = 0
    interruption = ""

    def after_step(self, run, clock, batch, out):
        Interrupter.steps_left -= 1
        if Interrupter.steps_left != 0:
            return
        if Interrupter.interruption == "exception":
            raise PlannedError
        os.kill(os.getpid(), signal.SIGTERM)
