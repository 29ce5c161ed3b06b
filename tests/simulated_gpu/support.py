"""Running jobs, commands and functions on the simulated GPU, each in processes of its own."""

import functools
import gc
import multiprocessing
import os
import pickle
import signal
import tempfile
from pathlib import Path

import torch

from slowvid import cli
from slowvid.config import load_config
from tests.simulated_gpu import findings, runtime
from tests.simulated_gpu.known_syncs import KNOWN_SYNCS
from tests.support import ENV, FORKSERVER, ROOT, Ranks

MIXED_PRECISION = ("TRAIN.MIXED_PRECISION", True, "TEST.MIXED_PRECISION", True)

_TIMEOUT_SECONDS = 600


def shallow(config):
    """Return overrides that halve a config's ResNet-18. Each tensor costs time on this GPU."""
    return ("RESNET.DEPTH", 10) if load_config(config).RESNET.DEPTH == 18 else ()


class SimulatedGpu:
    """A machine with `count` simulated GPUs. It keeps its own files in a new folder in `folder`.

    `run`, `command` and `call` fail on a fault, and on a host sync that is not a known one.
    Their processes also get `environment`, and call the module-level function `set_up` first.
    """

    def __init__(self, folder, count=2, environment=None, set_up=None):
        self._folder = Path(tempfile.mkdtemp(prefix="simulated_gpu", dir=folder))
        self._findings = self._folder / "findings"
        self._findings.touch()
        #: Any Python that starts with these variables has the simulated GPUs.
        self.environment = {
            **ENV,
            "PYTHONPATH": os.pathsep.join([str(Path(__file__).with_name("startup")), str(ROOT)]),
            findings.FILE_VARIABLE: str(self._findings),
            runtime.COUNT_VARIABLE: str(count),
            **(environment or {}),
        }
        self._enter = functools.partial(_enter, self.environment, set_up)

    @property
    def faults(self):
        return findings.read(self._findings, findings.FAULT)

    @property
    def syncs(self):
        return findings.read(self._findings, findings.SYNC)

    @property
    def output(self):
        """What the last `command` or `call` printed."""
        return (self._folder / "output").read_text()

    def assert_clean(self):
        problems = [f"Fault at {fault}" for fault in sorted(self.faults)]
        problems += [f"New host sync in {sync}" for sync in sorted(self.syncs - KNOWN_SYNCS)]
        assert not problems, "\n".join(problems)

    def start(self, config, output_dir, *overrides, gpus=1, shards=1):
        """Start a job with `gpus` ranks in each shard, and return its `Ranks`. Check nothing."""
        options = ("NUM_GPUS", gpus, *overrides)
        count = gpus * shards
        return Ranks(config, output_dir, *options, count=count, shards=shards, set_up=self._enter)

    def run(self, config, output_dir, *overrides, gpus=1, shards=1):
        """Run a job to its end, and return its output."""
        ranks = self.start(config, output_dir, *overrides, gpus=gpus, shards=shards).succeed()
        self.assert_clean()
        return ranks.output

    def command(self, *words):
        """Run `slowvid WORDS`, and return its output."""
        self.call(cli.main, [str(word) for word in words])
        return self.output

    def call(self, function, *args):
        """Return `function(*args)`. The function must be defined at the top level of a module."""
        arguments = (self._enter, function, args, self._folder)
        process = FORKSERVER.Process(target=_call, args=arguments)
        process.start()
        process.join(_TIMEOUT_SECONDS)
        if process.is_alive():
            os.killpg(process.pid, signal.SIGKILL)
        assert process.exitcode == 0, self.output
        self.assert_clean()
        return pickle.loads((self._folder / "result").read_bytes())


def _enter(environment, set_up):
    os.environ.update(environment)
    runtime.install()
    if set_up:
        set_up()


def _call(enter, function, args, folder):
    gc.freeze()  # A collection would copy every page that the fork shares.
    os.setsid()
    os.chdir(ROOT)
    torch.set_num_threads(1)
    multiprocessing.set_start_method("fork", force=True)
    with open(folder / "output", "w") as output:
        for stream in (1, 2):
            os.dup2(output.fileno(), stream)
    enter()
    (folder / "result").write_bytes(pickle.dumps(function(*args)))
