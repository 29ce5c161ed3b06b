"""Run Action4D's demo, then score the two classes that differ only in the order of their frames.

    python benchmarks/action4d_demo.py OUTPUT_DIR [KEY VALUE ...]

With TEST.ENABLE False the pair is scored on the validation sequences, for tuning.
"""

import argparse
import time
from pathlib import Path

import torch
from slowvid.projects.action4d import load_model
from slowvid.projects.action4d.data.figures import ACTIONS
from slowvid.projects.action4d.data.volumes import unpack

from slowvid.checkpoint.store import CheckpointStore
from slowvid.config import load_config
from slowvid.datasets import SampleKey, build_dataset
from slowvid.engine import run_job

DEMO = Path(__file__).parent.parent / "projects/action4d/configs/demo.yaml"
PAIR = ACTIONS.index("lift"), ACTIONS.index("lower")
SHUFFLES = 5


@torch.no_grad()
def last_step_accuracy(
    model: torch.nn.Module, windows: torch.Tensor, labels: torch.Tensor
) -> float:
    """The prediction is among all classes, and not just the two."""
    logits = torch.cat([model(batch)[0][:, -1] for batch in windows.split(12)])
    return 100 * float((logits.argmax(1) == labels).double().mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_dir")
    parser.add_argument("overrides", nargs="*")
    args = parser.parse_args()
    cfg = load_config(DEMO, ["OUTPUT_DIR", args.output_dir, *args.overrides])
    run_job(cfg)
    print(f"The job took {time.process_time():.0f} s of CPU, with imports and generated data.")

    split = "test" if cfg.TEST.ENABLE else "val"
    dataset = build_dataset(cfg, split)
    samples = [dataset[SampleKey(index)] for index in range(len(dataset))]
    pair = dataset.collate([sample for sample in samples if sample["label"] in PAIR])
    windows, labels = unpack(pair["volumes"], cfg.ACTION4D.GRID[2]), pair["label"]
    model = load_model(CheckpointStore(cfg.OUTPUT_DIR, cfg.TASK).newest()[0])
    torch.manual_seed(0)
    shuffled = torch.stack([w[torch.randperm(len(w))] for _ in range(SHUFFLES) for w in windows])
    print(f"Last step of {len(labels)} {split} sequences of lift and lower:")
    print(f"  in order  {last_step_accuracy(model, windows, labels):.1f}%")
    print(f"  shuffled  {last_step_accuracy(model, shuffled, labels.repeat(SHUFFLES)):.1f}%")


if __name__ == "__main__":
    main()
