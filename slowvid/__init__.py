"""Train video models on one machine or many."""

import os
import sys

__version__ = "0.2.0"


def _leave_the_working_folder() -> None:
    """`python -m slowvid...` puts it first on the module path, and it may be someone else's run."""
    is_starting = sys.argv[:1] == ["-m"] and not sys.flags.safe_path
    module = sys.orig_argv[-len(sys.argv)].removeprefix("-m") if is_starting else ""
    own_checkout = os.path.dirname(os.path.dirname(__file__))
    if module.partition(".")[0] == __name__ and sys.path[0] != own_checkout:
        del sys.path[0]


def _share_the_cpu() -> None:
    """torch's threads spin for long while they wait, and starve each other once cores are shared.

    OpenMP reads this as torch is imported.
    """
    if not {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"} & os.environ.keys():
        os.environ.update(OMP_WAIT_POLICY="PASSIVE", GOMP_SPINCOUNT="2000")


_leave_the_working_folder()
_share_the_cpu()
