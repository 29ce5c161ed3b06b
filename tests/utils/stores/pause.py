"""A hook that holds a run still while the test does something to the store."""

import os
from pathlib import Path

from slowvid.engine import Hook
from tests.support import wait_for


class Pause(Hook):
    """After the step that the file PAUSE_FILE names, empties that file, and waits until it goes."""

    def after_step(self, run, clock, batch, out):
        path = Path(os.environ["PAUSE_FILE"])
        if os.environ.get("RANK", "0") == "0" and path.exists():  # noqa: SIM102
            if path.read_text() == str(run.step):
                path.write_text("")
                wait_for(lambda: not path.exists())
