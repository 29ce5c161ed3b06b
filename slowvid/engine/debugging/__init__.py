"""Debugging tools. They attach to a `Trainer` from outside, so a normal step pays nothing."""

import contextlib
from collections.abc import Iterator

from slowvid.config import CfgNode
from slowvid.engine.debugging.anomaly import AnomalyDetector
from slowvid.engine.debugging.fixed_batch import overfitting
from slowvid.engine.debugging.profiler import WARMUP_STEPS, profiling
from slowvid.engine.debugging.runs import QUICK_STEPS, EndAfterSteps
from slowvid.engine.trainer import Trainer


@contextlib.contextmanager
def debugging_tools(cfg: CfgNode, trainer: Trainer) -> Iterator[None]:
    """Attach the tools that the config asks for, while the block trains. Call on every rank."""
    run = trainer.run
    with contextlib.ExitStack() as stack:
        if cfg.TRAIN.DETECT_ANOMALY:
            detector = stack.enter_context(AnomalyDetector(trainer.engine))
            trainer.find_anomaly = detector.finding_at
        if cfg.DEBUG_RUN.QUICK:
            run.hooks = [*run.hooks, EndAfterSteps(QUICK_STEPS)]
        if cfg.DEBUG_RUN.OVERFIT_STEPS:
            stack.enter_context(overfitting(trainer))
        if cfg.DEBUG_RUN.PROFILE_STEPS:
            run.hooks = [*run.hooks, EndAfterSteps(WARMUP_STEPS + cfg.DEBUG_RUN.PROFILE_STEPS)]
            stack.enter_context(profiling(trainer, cfg.DEBUG_RUN.PROFILE_STEPS, cfg.OUTPUT_DIR))
        yield
