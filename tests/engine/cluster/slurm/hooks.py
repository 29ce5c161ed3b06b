"""Hooks for jobs under the real Slurm."""

import os
import time
from pathlib import Path

from slowvid.engine import Hook
from slowvid.utils import distributed as du


class SlowToStop(Hook):
    """In a job's first attempt, holds a step until a signal comes, and beyond torch's 30 s."""

    def after_step(self, run, clock, batch, out):
        if run.step == 3 and "SLURM_RESTART_COUNT" not in os.environ:
            cores = len(os.sched_getaffinity(0))
            Path(self.cfg.OUTPUT_DIR, f"waiting_{du.get_rank()}").write_text(str(cores))
            while not run.stop.signal:
                time.sleep(0.1)
            time.sleep(35)
