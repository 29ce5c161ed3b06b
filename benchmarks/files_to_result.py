"""Time the frozen recipe from video files to a test result, against a checkout of another commit.

git worktree add ../baseline 0482d7b
python benchmarks/files_to_result.py DATA ../baseline [--clips 24] [--rounds 1]

DATA holds train.csv, val.csv and test.csv, as Hockey Fight does. Each checkout runs its own
`configs/finetune/frozen.yaml` in a new process, with an empty feature cache, and the two take
turns. The time includes start-up, but no download: have the backbone in the Hugging Face cache.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

THIS_CHECKOUT = Path(__file__).resolve().parents[1]
SPLITS = ("train", "val", "test")


def write_subset(data, folder, num_clips):
    """Write lists of `num_clips` clips in all, which are taken evenly from each split."""
    lines = {split: (data / f"{split}.csv").read_text().splitlines() for split in SPLITS}
    share = num_clips / sum(map(len, lines.values()))
    folder.mkdir()
    for split, listed in lines.items():
        count = min(max(round(share * len(listed)), 2), len(listed))
        chosen = np.linspace(0, len(listed) - 1, count).astype(int)
        (folder / f"{split}.csv").write_text("".join(f"{data}/{listed[row]}\n" for row in chosen))
    return folder


def children_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_recipe(checkout, data, folder):
    """Return the seconds and the CPU seconds of one run, and its test AUC."""
    command = [sys.executable, "-m", "slowvid", "run", "--cfg", "configs/finetune/frozen.yaml"]
    command += ["DATA.PATH_TO_DATA_DIR", data, "NUM_GPUS", "0"]
    command += ["OUTPUT_DIR", folder / "run", "PROBE.CACHE_DIR", folder / "cache"]
    # The checkout's code comes before any installed copy, also in worker processes.
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    wall_start, cpu_start = time.perf_counter(), children_cpu_seconds()
    job = subprocess.run(command, cwd=checkout, env=environment, capture_output=True, text=True)
    seconds, cpu_seconds = time.perf_counter() - wall_start, children_cpu_seconds() - cpu_start
    if job.returncode:
        sys.exit(f"The run in {checkout} failed:\n{job.stdout}{job.stderr}")
    records = (folder / "run/metrics.jsonl").read_text().splitlines()
    [result] = (record for record in map(json.loads, records) if record["_type"] == "test_final")
    return seconds, cpu_seconds, result["auc"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("baseline", type=Path, help="a checkout of the commit to compare with")
    parser.add_argument("--clips", type=int, help="use only this many clips (default: all)")
    parser.add_argument("--rounds", type=int, default=1)
    args = parser.parse_args()
    checkouts = {"baseline": args.baseline.resolve(), "this checkout": THIS_CHECKOUT}
    results = {name: [] for name in checkouts}
    with tempfile.TemporaryDirectory() as scratch:
        data = args.data.resolve()
        if args.clips:
            data = write_subset(data, Path(scratch, "subset"), args.clips)
        for _ in range(args.rounds):
            for name, checkout in checkouts.items():
                folder = Path(tempfile.mkdtemp(dir=scratch))
                results[name].append(time_recipe(checkout, data, folder))

    baseline_seconds, baseline_cpu_seconds, _ = np.mean(results["baseline"], axis=0)
    print("| Checkout | Seconds | Ratio | CPU seconds | Ratio | Test AUC |")
    for name, rounds in results.items():
        seconds, cpu_seconds, auc = np.mean(rounds, axis=0)
        print(
            f"| {name} | {seconds:.1f} | {seconds / baseline_seconds:.2f} | {cpu_seconds:.1f} | "
            f"{cpu_seconds / baseline_cpu_seconds:.2f} | {auc:.3f} |"
        )


if __name__ == "__main__":
    main()
