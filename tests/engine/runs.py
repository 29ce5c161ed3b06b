"""Comparing what two runs left behind."""

import csv
import io
import re
from pathlib import Path

import psutil
import torch
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

from slowvid.checkpoint.store import CheckpointStore
from slowvid.solver.solver import numbers_by_name
from tests.support import ROOT, records

TOY = ROOT / "tests/engine/toy.yaml"
TINY = ROOT / "tests/engine/tiny.yaml"
JOURNAL = ("HOOKS", "[tests.engine.toy.Journal]")

_OF_THE_MACHINE = ("dt", "eta", "time_diff", "samples_per_sec", "RAM", "gpu_mem", "checkpoint")


def newest(folder, task=""):
    return CheckpointStore(str(folder), task).newest()[1]


def momenta(folder, task=""):
    """Of the newest checkpoint. Those that FSDP saved are joined by torch's own converter."""
    state = newest(folder, task)["resume"]
    if "shards" in state:
        joined = io.BytesIO()
        dcp_to_torch_save(Path(folder, "checkpoints", state["shards"]["folder"]), joined)
        for key, tensor in torch.load(io.BytesIO(joined.getvalue())).items():
            net, name, field = re.fullmatch(r"(\w+)\.(.*)\.(\w+)", key).groups()
            saved = state["optimizers"][net]
            saved["state"][numbers_by_name(saved)[name]][field] = tensor
    return {name: saved["state"] for name, saved in state["optimizers"].items()}


def checkpoint_names(folder):
    return sorted(path.name for path in (folder / "checkpoints").iterdir())


def results(folder, kind=None):
    """The records without their times."""
    return [
        {name: value for name, value in record.items() if not name.startswith(_OF_THE_MACHINE)}
        for record in records(folder, kind)
    ]


def table(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def journal(folder):
    return [list(map(int, line.split())) for line in (folder / "journal").read_text().splitlines()]


def assert_same_state(first, second, task="", **tolerance):
    """Bit for bit, unless a tolerance is given."""

    def tensors(folder):
        content = newest(folder, task)
        weights = content["model_state"], content["resume"]["nets"]
        return content["step"], weights, momenta(folder, task)

    torch.testing.assert_close(
        tensors(first), tensors(second), **(tolerance or {"rtol": 0, "atol": 0})
    )


def processes_writing_to(folder: Path):
    """Launchers, ranks and loader workers of a job that was started with `run_command`."""
    return [p for p in psutil.process_iter(["cmdline"]) if str(folder) in (p.info["cmdline"] or ())]
