import time

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from slowvid.utils.signals import Stopped
from tests.engine.runs import TOY
from tests.support import records, run_here


def test_each_validation_iteration_has_its_own_step_across_a_resume(out, inject):
    # More iterations of validation than of training, so that a resume's purge could hit them.
    keys = ("TENSORBOARD.ENABLE", True, "LOG_PERIOD", 1, "TOY.VAL", 60)
    for fault in ("step 9 0 SIGTERM", "read val_30.mp4 0 SIGTERM"):
        inject(fault)
        with pytest.raises(Stopped):
            run_here(TOY, out, *keys)
        time.sleep(1)  # Event files are read in the order of their names, which hold the second.
    run_here(TOY, out, *keys)
    events = EventAccumulator(str(out / "tensorboard/val_iter")).Reload().Scalars("val_iter/iter")
    assert [event.step for event in events] == list(range(1, 31))
    assert [event.value for event in events] == [it["iter"] for it in records(out, "val_iter")]
