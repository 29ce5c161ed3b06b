"""How far VideoMoCo's generator moves the demo encoder's embeddings, beside other ways to drop.

python benchmarks/frame_drops.py --output output/frame_drops
"""

import argparse
import itertools
import logging
from pathlib import Path

import torch
from slowvid.projects.videomoco.config import frames_to_drop
from slowvid.projects.videomoco.dropping import drop_frames

from slowvid.checkpoint.store import CheckpointStore
from slowvid.checkpoint.weights import load_strict
from slowvid.config import CfgNode, load_config
from slowvid.datasets import SampleKey
from slowvid.engine import Hook, run_job
from slowvid.engine.hooks.base import Run
from slowvid.models import freeze_norms
from slowvid.tasks import build_task

DEMO = "projects/videomoco/configs/demo.yaml"
QUIET = ["TRAIN.EVAL_PERIOD", 0, "TEST.ENABLE", False, "TENSORBOARD.ENABLE", False]
# fmt: off
GENERATOR_ALONE = [
    "SOLVER.NETS.model.FREEZE", [["*", -1]], "HOOKS", [f"{__file__}:FreezeEncoder"],
    "VIDEOMOCO.ENCODER_ONLY_EPOCHS", 0, "SOLVER.MAX_EPOCH", 5,
]
# fmt: on
DRAWS = 100


class FreezeEncoder(Hook):
    """`MODEL.FROZEN_BN` would freeze the generator's statistics too."""

    def before_train(self, run: Run) -> None:
        freeze_norms(run.nets["model"])


@torch.no_grad()
def distances(cfg: CfgNode, split: str) -> list[float]:
    """Return mean |q(dropped) - q(whole)| for random frames, the generator's, and the best."""
    task = build_task(cfg)
    encoder, generator = (net.eval() for net in task.build_nets().values())
    path, saved = CheckpointStore(cfg.OUTPUT_DIR, cfg.TASK).newest()
    load_strict(encoder, saved["model_state"], path)
    load_strict(generator, saved["resume"]["nets"]["generator"], path)
    videos = task.build_dataset(cfg, split)
    frames = torch.cat([videos[SampleKey(index)]["frames"] for index in range(len(videos))])
    clips = task.pipeline.normalize(frames)
    whole = encoder(task.pathways(clips))

    def moved(chosen: torch.Tensor) -> torch.Tensor:
        dropped = drop_frames(clips, chosen.expand(len(clips), -1))
        return (encoder(task.pathways(dropped)) - whole).abs().mean(1)

    choices = torch.tensor([*itertools.combinations(range(clips.shape[2]), frames_to_drop(cfg))])
    by_choice = torch.stack([moved(chosen) for chosen in choices], 1)
    torch.manual_seed(0)
    scores = generator(clips)
    # The frames are chosen as in training.
    draws = torch.stack([task.choose_frames(scores)[0].sort(1).values for _ in range(DRAWS)], 1)
    drawn = by_choice.gather(1, (draws[:, :, None] == choices).all(3).int().argmax(2))
    return [float(it.mean()) for it in (by_choice, drawn, by_choice.amax(1))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--split", choices=("val", "test"), default="test")
    parser.add_argument("--opts", nargs=argparse.REMAINDER, default=[])
    args = parser.parse_args()
    logging.disable(logging.INFO)

    def report(seed: int, name: str, *options: object) -> str:
        folder = args.output / f"{name}_{seed}"
        keys = ["RNG_SEED", seed, "OUTPUT_DIR", folder, "DATA.PATH_TO_DATA_DIR", args.output]
        cfg = load_config(DEMO, [*keys, *QUIET, *args.opts, *options])
        run_job(cfg)
        random, drawn, best = distances(cfg, args.split)
        cells = f"{random:.4f} | {drawn / random:.2f} | {best / random:.2f}"
        print(f"| {seed} | {name} | {cells} |", flush=True)
        return CheckpointStore(cfg.OUTPUT_DIR, cfg.TASK).newest()[0]

    print("| Seed | Generator | Random frames | The generator's, over that | Each clip's best |")
    for seed in args.seeds:
        frozen = ["TRAIN.CHECKPOINT_FILE_PATH", report(seed, "demo"), *GENERATOR_ALONE]
        for gradient in ("reinforce", "surrogate"):
            report(seed, gradient, *frozen, "VIDEOMOCO.GENERATOR_GRADIENT", gradient)


if __name__ == "__main__":
    main()
