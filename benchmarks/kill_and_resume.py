"""Kill a run with SIGKILL at random moments, restart it each time, and compare the final weights.

    python benchmarks/kill_and_resume.py [--kills 100] [--cfg FILE] [KEY VALUE ...]

The launcher, its ranks and their loader workers are killed together. The run saves at every step.
Every third kill comes inside the writing of a checkpoint. Of the others, one in ten comes during
start-up, and the rest at any moment of training. For FSDP, add DIST_STRATEGY fsdp.
"""

import argparse
import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import torch

from slowvid.checkpoint.store import CheckpointStore

SMALL_DEMO = [
    *("MOVING_DIGITS.NUM_TRAIN", "37", "MOVING_DIGITS.NUM_VAL", "5", "MOVING_DIGITS.NUM_TEST", "7"),
    *("TRAIN.BATCH_SIZE", "6", "DATA.NUM_FRAMES", "8", "RESNET.WIDTH_PER_GROUP", "4"),
    *("NUM_PROCS", "2", "DATA_LOADER.NUM_WORKERS", "1", "TRAIN.KEEP_LAST", "2"),
    *("TENSORBOARD.ENABLE", "False", "LOG_MODEL_INFO", "False"),
]


def start(config, overrides, folder, *more):
    words = ["--cfg", config, *overrides, "OUTPUT_DIR", str(folder), "LOG_PERIOD", "1", *more]
    command = [sys.executable, "-m", "slowvid", "run", *words]
    return psutil.Popen(command, stdout=subprocess.PIPE, text=True)


def finish(job):
    output = job.communicate()[0]
    if job.returncode:
        sys.exit(f"The run failed:\n{output}")


def signal_all(processes, number):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def is_mid_write(folder):
    """FSDP's shards are written first, and the file that they belong to last."""
    names = os.listdir(folder) if folder.exists() else []
    owners = [name.rsplit(".", 2)[0] for name in names if name.endswith(".shards")]
    return any(name.endswith(".partial") for name in names) or not set(owners) <= set(names)


def freeze_mid_write(job, folder, rng):
    """A write takes milliseconds, so stop the processes and look again."""
    processes = job.children(recursive=True)
    while job.poll() is None:
        if is_mid_write(folder):
            time.sleep(rng.choice([0, rng.expovariate(30)]))
            signal_all(processes, signal.SIGSTOP)
            time.sleep(0.05)
            if is_mid_write(folder):
                return
            signal_all(processes, signal.SIGCONT)
        time.sleep(0.001)
    sys.exit("The run ended before it was killed.")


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
    length = ["SOLVER.MAX_EPOCH", str(args.kills + 5)]
    overrides = args.overrides if args.cfg else [*SMALL_DEMO, *length, *args.overrides]
    rng = random.Random(args.seed)
    with tempfile.TemporaryDirectory() as scratch:
        calm, troubled = Path(scratch, "calm"), Path(scratch, "troubled")
        finish(start(config, overrides, calm))
        expected = CheckpointStore(str(calm)).newest()[1]
        steps_between_kills = max(expected["step"] // (args.kills + 1) - 1, 1)
        inside_a_save = 0
        for number in range(1, args.kills + 1):
            job = start(config, overrides, troubled, "TRAIN.CHECKPOINT_MINUTES", "1e-9")
            steps = (
                json.loads(x.partition("json_stats:")[2]) for x in job.stdout if "train_iter" in x
            )
            is_aimed = number % 3 == 1
            if not is_aimed and rng.random() < 0.1:
                where = "start-up"
                time.sleep(rng.uniform(0, 8))
            else:
                for _ in range(1 if is_aimed else rng.randint(1, steps_between_kills)):
                    record = next(steps, None) or sys.exit("The run ended before it was killed.")
                where = f"step {record['step']}"
                if is_aimed:
                    freeze_mid_write(job, troubled / "checkpoints", rng)
                else:
                    time.sleep(rng.uniform(0, 1.5 * record["dt"]))
            signal_all([job, *job.children(recursive=True)], signal.SIGKILL)
            job.communicate()
            inside_a_save += where != "start-up" and is_mid_write(troubled / "checkpoints")
            print(f"Kill {number}: after {where}", flush=True)
        finish(start(config, overrides, troubled))
        found = CheckpointStore(str(troubled)).newest()[1]
        torch.testing.assert_close(found["model_state"], expected["model_state"], rtol=0, atol=0)
        if training_log(troubled) != training_log(calm):
            sys.exit("The weights are equal, but the logged losses differ.")
    print(
        f"After {args.kills} kills, {inside_a_save} of which left a half-written checkpoint, the "
        "weights and logged losses equal the undisturbed run's bit for bit."
    )


if __name__ == "__main__":
    main()
