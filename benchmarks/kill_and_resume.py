"""Kill a run with SIGKILL again and again, restart it each time, and compare the final weights.

    python benchmarks/kill_and_resume.py [--kills 100] [--cfg FILE] [KEY VALUE ...]

The ranks and their loader workers are killed together, and the run saves at every step. Every third
kill comes inside the writing of a checkpoint. Of the others, one in ten comes during start-up, and
the rest at any moment of training. For FSDP, add DIST_STRATEGY fsdp.

The undisturbed run and the last start are `slowvid run`. The ranks that are killed fork from a
process that has done the imports, which would otherwise take most of the time.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from slowvid.checkpoint.store import CheckpointStore
from slowvid.cli import main as slowvid
from slowvid.config import load_config
from slowvid.config.defaults.run import procs_per_machine

SMALL_DEMO = [
    *("MOVING_DIGITS.NUM_TRAIN", "37", "MOVING_DIGITS.NUM_VAL", "5", "MOVING_DIGITS.NUM_TEST", "7"),
    *("TRAIN.BATCH_SIZE", "6", "DATA.NUM_FRAMES", "8", "RESNET.WIDTH_PER_GROUP", "4"),
    *("NUM_PROCS", "2", "DATA_LOADER.NUM_WORKERS", "1", "TRAIN.KEEP_LAST", "2"),
    *("TENSORBOARD.ENABLE", "False", "LOG_MODEL_INFO", "False"),
]


def run_to_the_end(words):
    job = subprocess.run([sys.executable, "-m", "slowvid", *words], capture_output=True, text=True)
    if job.returncode:
        sys.exit(f"The run failed:\n{job.stdout}{job.stderr}")


def be_a_rank(words, environment, log):
    os.setsid()
    os.environ.update({name: str(value) for name, value in environment.items()})
    multiprocessing.set_start_method("fork", force=True)
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
    slowvid(words)


class Job:
    def __init__(self, words, count, log):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": probe.getsockname()[1]}
        place |= {"WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count}
        log.write_text("")
        self.log = log
        self.run_log = Path(words[words.index("OUTPUT_DIR") + 1], "stdout.log")
        self.earlier_bytes = self.run_log.stat().st_size if self.run_log.exists() else 0
        self.ranks = [
            multiprocessing.Process(target=be_a_rank, args=(words, place | {"RANK": rank}, log))
            for rank in range(count)
        ]
        for rank in self.ranks:
            rank.start()

    def send(self, number):
        for rank in self.ranks:
            for send in (os.kill, os.killpg):  # It may have no group of its own yet.
                with contextlib.suppress(ProcessLookupError):
                    send(rank.pid, number)

    def wait_for(self, condition, pause):
        while not condition():
            if not all(rank.is_alive() for rank in self.ranks):
                self.send(signal.SIGKILL)
                sys.exit(f"The run ended before it was killed:\n{self.log.read_text()}")
            time.sleep(pause)

    def steps(self):
        """The `train_iter` records that this job has logged."""
        content = self.run_log.read_bytes() if self.run_log.exists() else b""
        lines = content[self.earlier_bytes :].decode().split("\n")[:-1]
        texts = [line.partition("json_stats:")[2] for line in lines if "train_iter" in line]
        return [json.loads(text) for text in texts]


def is_mid_write(folder):
    """FSDP's shards are written first, and the file that they belong to last."""
    names = os.listdir(folder) if folder.exists() else []
    owners = [name.rsplit(".", 2)[0] for name in names if name.endswith(".shards")]
    return any(name.endswith(".partial") for name in names) or not set(owners) <= set(names)


def freeze_mid_write(job, folder, rng):
    """A write takes milliseconds, so stop the processes and look again."""
    while True:
        job.wait_for(lambda: is_mid_write(folder), pause=0.0005)
        time.sleep(rng.choice([0, rng.expovariate(10)]))
        job.send(signal.SIGSTOP)
        time.sleep(0.05)
        if is_mid_write(folder):
            return
        job.send(signal.SIGCONT)


def kill_once(job, folder, is_aimed, most_steps, rng):
    """Return when the kill came."""
    if not is_aimed and rng.random() < 0.1:
        when = "during start-up"
        time.sleep(rng.uniform(0, 2))
    else:
        count = 1 if is_aimed else rng.randint(1, most_steps)
        job.wait_for(lambda: len(job.steps()) >= count, pause=0.02)
        if is_aimed:
            freeze_mid_write(job, folder, rng)
        else:
            time.sleep(rng.uniform(0, 3 * job.steps()[-1]["dt"]))
        when = f"after step {job.steps()[-1]['step']}"
        when += ", inside a write" * is_mid_write(folder)
    job.send(signal.SIGKILL)
    for rank in job.ranks:
        rank.join()
    return when


def training_log(folder):
    records = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [(r["_type"], r["step"], r.get("loss")) for r in records]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cfg", help="default: a small version of the binary demo, on 2 ranks")
    parser.add_argument("overrides", nargs="*", metavar="KEY VALUE")
    args = parser.parse_intermixed_args()
    config = args.cfg or "configs/demo/binary.yaml"
    length = ["SOLVER.MAX_EPOCH", str(args.kills // 2 + 5)]
    overrides = args.overrides if args.cfg else [*SMALL_DEMO, *length, *args.overrides]
    cfg, rng = load_config(config, overrides), random.Random(args.seed)
    os.environ["OMP_NUM_THREADS"] = "1"
    multiprocessing.set_start_method("forkserver")
    multiprocessing.set_forkserver_preload(["slowvid.engine", "sklearn.metrics"])
    with tempfile.TemporaryDirectory() as scratch:
        calm, troubled = Path(scratch, "calm"), Path(scratch, "troubled")
        words = ["run", "--cfg", config, *overrides, "LOG_PERIOD", "1", "OUTPUT_DIR"]
        run_to_the_end([*words, str(calm)])
        expected = CheckpointStore(str(calm), cfg.TASK).newest()[1]
        most_steps, inside_a_write = max(expected["step"] // (args.kills + 1) - 1, 1), 0
        saving = [*words, str(troubled), "TRAIN.CHECKPOINT_MINUTES", "1e-9"]
        for number in range(1, args.kills + 1):
            job = Job(saving, procs_per_machine(cfg), Path(scratch, "log"))
            when = kill_once(job, troubled / "checkpoints", number % 3 == 1, most_steps, rng)
            inside_a_write += when.endswith("inside a write")
            print(f"Kill {number}: {when}", flush=True)
        run_to_the_end([*words, str(troubled)])
        found = CheckpointStore(str(troubled), cfg.TASK).newest()[1]
        torch.testing.assert_close(found["model_state"], expected["model_state"], rtol=0, atol=0)
        if training_log(troubled) != training_log(calm):
            sys.exit("The weights are equal, but the logged losses differ.")
        if damaged := list(troubled.glob("checkpoints/*.damaged")):
            sys.exit(f"A kill damaged {damaged[0].name}.")
    print(
        f"After {args.kills} kills, {inside_a_write} of them inside the writing of a checkpoint, "
        "the weights and logged losses equal the undisturbed run's bit for bit."
    )


if __name__ == "__main__":
    main()
