"""Python runs this at its start, so launched ranks and spawned workers get simulated GPUs too."""

import sys

# multiprocessing's resource tracker has no use for torch, which takes seconds to import.
if "resource_tracker" not in " ".join(sys.orig_argv):
    from tests.simulated_gpu.runtime import install

    install()
