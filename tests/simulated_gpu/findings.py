"""Recording faults and host syncs in a file that all processes of a test share."""

import functools
import os
import sys
from pathlib import Path

import torch

#: The environment variable that names the file.
FILE_VARIABLE = "SIMULATED_GPU_FINDINGS"
FAULT, SYNC = "fault", "sync"

_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
_SIMULATOR = {f"{__package__}.{name}" for name in ("findings", "memory", "operators", "runtime")}
# A sync inside these helpers is their caller's, or one known sync would excuse all callers.
_WRAPPERS = (
    "slowvid.utils.distributed.",
    "slowvid.utils.tensors.map_tensors",
    "slowvid.utils.tensors.to_cpu",
)


def is_in_torch(frame):
    return frame.f_code.co_filename.startswith(_TORCH_FOLDER)


def report_fault(what):
    """Record something that would raise an error on a real GPU."""
    frame = next(_callers())
    _append(FAULT, f"{frame.f_code.co_filename}:{frame.f_lineno}: {what}")


def report_sync(operation):
    """Record that the host waits for the GPU, if that happens inside a training step."""
    functions = {frame.f_code.co_name for frame in _stack()}
    if "train_epoch" in functions and "save_and_validate_if_due" not in functions:
        # Without a line number, so that the list of known syncs outlasts edits.
        names = map(_qualified_name, _callers())
        caller = next(name for name in names if not name.startswith(_WRAPPERS))
        _append(SYNC, f"{caller}: {operation}")


def read(path, kind):
    rows = (line.split("\t") for line in Path(path).read_text().splitlines())
    return {text for row_kind, text in rows if row_kind == kind}


@functools.cache  # Each process writes a finding once.
def _append(kind, text):
    with open(os.environ[FILE_VARIABLE], "a") as file:
        file.write(f"{kind}\t{text}\n")


def _stack():
    frame = sys._getframe()
    while frame:
        yield frame
        frame = frame.f_back


def _callers():
    """Yield the frames that are neither torch's nor the simulator's, from the innermost."""
    for frame in _stack():
        if not is_in_torch(frame) and frame.f_globals.get("__name__") not in _SIMULATOR:
            yield frame


def _qualified_name(frame):
    function = frame.f_code.co_qualname.partition(".<locals>")[0]
    return f"{frame.f_globals['__name__']}.{function}"
