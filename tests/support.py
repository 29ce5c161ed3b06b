"""Helpers that start real processes and read what they wrote."""

import gc
import json
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
import torch.distributed as dist

from slowvid.config.loading import build_config
from slowvid.config.sources import override_settings

ROOT = Path(__file__).resolve().parent.parent
ENV = {**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
#: At Python's default of 700, garbage collection takes an eighth of the time of imports.
GC_THRESHOLD = 50_000

# Processes fork from a server that has done the slow imports once.
FORKSERVER = multiprocessing.get_context("forkserver")
_PRELOADED = [
    *("tests.preload", "slowvid.cli.run", "slowvid.engine", "slowvid.engine.cluster.launcher"),
    *("slowvid.inference", "torch._dynamo", "torch.utils.serialization"),
    *("torch.utils.tensorboard", "sklearn.metrics", "pytest"),
]
FORKSERVER.set_forkserver_preload(_PRELOADED)
_BACKBONE_LIBRARIES = (
    *("torchvision", "peft", "timm", "transformers.models.auto.processing_auto"),
    "transformers.models.videomae.image_processing_videomae",
)


def preload_for(tests):
    """Let the fork server also import what these tests' processes need. Each takes seconds."""
    modules = list(_PRELOADED)
    is_simulated = any(test.get_closest_marker("simulated_gpu") for test in tests)
    if is_simulated or any("tiny" in test.fixturenames for test in tests):
        modules += _BACKBONE_LIBRARIES
    if is_simulated:
        modules += [
            "tests.simulated_gpu.support",
            "slowvid.report.mistakes",
            "slowvid.report.charts",
        ]
    FORKSERVER.set_forkserver_preload(modules)


def make_config(*overrides):
    """The defaults on the CPU, with KEY, VALUE overrides."""
    return build_config(override_settings(["NUM_GPUS", 0, *overrides]))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def run_command(config, output_dir, *overrides):
    words = ["--cfg", config, "OUTPUT_DIR", output_dir, *overrides]
    return [sys.executable, str(ROOT / "tools/run_net.py"), *map(str, words)]


def run_net(config, output_dir, *overrides, check=True, timeout=600):
    """Run tools/run_net.py to its end. The result's stdout holds stderr too."""
    result = subprocess.run(
        run_command(config, output_dir, *overrides),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        cwd=ROOT,
        env=ENV,
        timeout=timeout,
    )
    assert not check or result.returncode == 0, result.stdout
    return result


def run_here(config, output_dir, *overrides):
    """Run a one-process job inside the test's process, which saves seconds of imports."""
    from slowvid.config import load_config
    from slowvid.engine import run_job

    run_job(load_config(config, ["OUTPUT_DIR", str(output_dir), *overrides]))


def emulate_bfloat16(monkeypatch):
    """Treat this CPU as one with bfloat16, and compute in it with torch's own kernels.

    oneDNN's kernels round differently on each kind of CPU, and for each batch size.
    """
    monkeypatch.setattr("slowvid.models.precision._cpu_has_bfloat16", lambda: True)
    monkeypatch.setattr("slowvid.models.packed_linear.onednn_is_faster", lambda dtype: False)
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)


def records(output_dir, kind=None):
    lines = (Path(output_dir) / "metrics.jsonl").read_text().splitlines()
    return [record for record in map(json.loads, lines) if kind in (None, record["_type"])]


def on_ranks(function, world_size, *args, local_size=None):
    """Return `function(*args)` from each of `world_size` real gloo processes, in rank order."""
    with tempfile.TemporaryDirectory() as folder:
        arguments = (function, world_size, local_size or world_size, folder, args)
        torch.multiprocessing.start_processes(
            _rank_main, arguments, nprocs=world_size, start_method="forkserver"
        )
        return [torch.load(f"{folder}/{rank}", weights_only=False) for rank in range(world_size)]


def _rank_main(rank, function, world_size, local_size, folder, args):
    gc.freeze()  # A collection would copy every page that the fork shares.
    os.environ.update(ENV, LOCAL_WORLD_SIZE=str(local_size))
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=world_size)
    torch.save(function(*args), f"{folder}/{rank}")
    dist.barrier()
    dist.destroy_process_group()


class Ranks:
    """A job's ranks as real processes, started the way torchrun would, but without its imports.

    `per_shard` gives further overrides by shard, and `only` starts just those ranks. Each rank
    calls `set_up` before its job.
    """

    def __init__(
        self,
        config,
        output_dir,
        *overrides,
        count=1,
        shards=1,
        per_shard=(),
        only=None,
        set_up=None,
    ):
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name) / "output"
        self._log.touch()
        port, local_size = free_port(), count // shards
        self.processes = []
        for rank in range(count) if only is None else only:
            env = {**ENV, "RANK": rank, "WORLD_SIZE": count, "LOCAL_WORLD_SIZE": local_size}
            env.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=port)
            # NCCL takes each shard for another machine, so shards can share one GPU.
            env.update(NCCL_HOSTID=f"shard{rank // local_size}", NCCL_NET="Socket")
            own = dict(per_shard).get(rank // local_size, ())
            argv = run_command(config, output_dir, *overrides, *own)[2:]
            process = FORKSERVER.Process(target=_run_rank, args=(argv, env, self._log, set_up))
            process.start()
            self.processes.append(process)

    @property
    def output(self):
        return self._log.read_text()

    def wait(self, timeout=300):
        """Return the exit statuses."""
        deadline = time.monotonic() + timeout
        for process in self.processes:
            process.join(max(deadline - time.monotonic(), 0))
        if late := [process for process in self.processes if process.is_alive()]:
            for process in late:
                os.killpg(process.pid, signal.SIGKILL)
            raise AssertionError(f"Still running after {timeout} s:\n{self.output}")
        return [process.exitcode for process in self.processes]

    def succeed(self):
        assert set(self.wait()) == {0}, self.output
        return self


def two_gpu_shards(config, output_dir, *overrides):
    """Two ranks over NCCL, both on the first GPU, with a global batch of 6."""
    options = ("NUM_GPUS", 1, "TRAIN.BATCH_SIZE", 3, *overrides)
    return Ranks(config, output_dir, *options, count=2, shards=2)


def _run_rank(argv, env, log, set_up):
    from slowvid.cli import main

    gc.freeze()  # A collection would copy every page that the fork shares.
    os.setsid()
    os.chdir(ROOT)
    os.environ.update({name: str(value) for name, value in env.items()})
    torch.set_num_threads(1)
    multiprocessing.set_start_method("fork", force=True)
    output = os.open(log, os.O_WRONLY | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(output, stream)
    if set_up:
        set_up()
    main(["run", *argv])


def wait_for(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "Waited in vain."
        time.sleep(0.02)
