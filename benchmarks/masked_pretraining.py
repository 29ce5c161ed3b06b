"""Whether the masked demo helps a classifier that has a tenth of the labels.

python benchmarks/masked_pretraining.py --output output/masked
"""

import argparse
import logging
import time
from pathlib import Path

import numpy as np

from slowvid.config import load_config
from slowvid.engine import run_job

PRETRAINING, FINETUNING = "configs/demo/mae.yaml", "configs/demo/mae_finetune.yaml"


def run(config: str, folder: Path, *overrides: object) -> dict:
    """Run a job, and return its records. All jobs share the generated videos."""
    places = ["OUTPUT_DIR", str(folder), "DATA.PATH_TO_DATA_DIR", str(folder.parent)]
    quiet = ["TENSORBOARD.ENABLE", False, "LOG_MODEL_INFO", False]
    return run_job(load_config(config, [*places, *quiet, *overrides]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rates", type=float, nargs="+", default=[0.002, 0.006])
    args = parser.parse_args()
    logging.disable(logging.INFO)
    seeds, starts = range(1, args.seeds + 1), {}
    for seed in seeds:
        start = time.process_time()
        test = run(PRETRAINING, args.output / f"mae_{seed}", "RNG_SEED", seed)["test"]
        starts[seed] = test["checkpoint"]
        seconds = time.process_time() - start
        print(f"Pre-training {seed}: test loss {test['loss']:.3f}, {seconds:.0f} CPU seconds.")

    print("| Start | Rate, chosen on validation | Test top-1 by seed | Mean |")
    for name, files in {"random": dict.fromkeys(seeds, ""), "masked": starts}.items():
        results = {}
        for rate in args.rates:
            keys = ["TASK", "", "SOLVER.BASE_LR", rate, "TRAIN.CHECKPOINT_FILE_PATH"]
            results[rate] = [
                run(FINETUNING, args.output / f"{name}_{rate}_{n}", *keys, files[n], "RNG_SEED", n)
                for n in seeds
            ]
        rate = min(results, key=lambda it: sum(r["val"]["top1_err"] for r in results[it]))
        scores = np.array([float(it["test"]["top1_acc"]) for it in results[rate]])
        print(f"| {name} | {rate} | {scores.round(1).tolist()} | {scores.mean():.1f} |", flush=True)


if __name__ == "__main__":
    main()
