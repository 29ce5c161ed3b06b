"""How far VideoMoCo's generator moves a frozen encoder's embeddings, beside other ways to drop.

python benchmarks/frame_drops.py --output output/frame_drops CHECKPOINT...
"""

import argparse
import itertools
import logging
from pathlib import Path

import numpy as np
import torch
from slowvid.projects.videomoco.config import frames_to_drop

from slowvid.checkpoint.store import CheckpointStore
from slowvid.checkpoint.weights import load_strict
from slowvid.config import CfgNode, load_config
from slowvid.datasets import SampleKey
from slowvid.engine import Hook, run_job
from slowvid.engine.hooks.base import Run
from slowvid.models import freeze_norms
from slowvid.tasks import build_task
from slowvid.utils.seeding import seed_all

# fmt: off
GENERATOR_ALONE = [
    "SOLVER.NETS.model.FREEZE", [["*", -1]], "HOOKS", [f"{__file__}:FreezeEncoder"],
    "VIDEOMOCO.ENCODER_ONLY_EPOCHS", 0, "SOLVER.MAX_EPOCH", 5,
    "TRAIN.EVAL_PERIOD", 0, "TEST.ENABLE", False, "TENSORBOARD.ENABLE", False,
]
# fmt: on


class FreezeEncoder(Hook):
    """`MODEL.FROZEN_BN` would freeze the generator's statistics too."""

    def before_train(self, run: Run) -> None:
        freeze_norms(run.nets["model"])


@torch.no_grad()
def distances(cfg: CfgNode) -> dict[str, float]:
    """Return mean |q(dropped) - q(whole)| over the validation clips, for each way to drop."""
    task = build_task(cfg)
    seed_all(cfg.RNG_SEED, "weights")  # The generator as the run began with it.
    encoder, generator = task.build_nets().values()
    path, saved = CheckpointStore(cfg.OUTPUT_DIR, cfg.TASK).newest()
    load_strict(encoder.eval(), saved["model_state"], path)
    videos = task.build_dataset(cfg, "val")
    frames = torch.cat([videos[SampleKey(index)]["frames"] for index in range(len(videos))])
    clips = task.pipeline.normalize(frames)
    whole = encoder(task.pathways(clips))

    def moved(scores: torch.Tensor) -> torch.Tensor:
        return (encoder(task.pathways(task.drop(clips, scores))) - whole).abs().mean(1)

    # In training mode, since an untrained generator has no running statistics.
    found = {"untrained generator": moved(generator(clips))}
    generator.load_state_dict(saved["resume"]["nets"]["generator"])
    found["trained generator"] = moved(generator(clips))
    count, every_choice = cfg.DATA.NUM_FRAMES, []
    for chosen in itertools.combinations(range(count), frames_to_drop(cfg)):
        scores = torch.zeros(len(clips), count)
        scores[:, chosen] = 1 if cfg.VIDEOMOCO.DROP_SCORES == "highest" else -1
        every_choice.append(moved(scores))
    found["random frames"] = torch.stack(every_choice).mean(0)
    found["each clip's worst frames"] = torch.stack(every_choice).amax(0)
    return {name: float(values.mean()) for name, values in found.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkpoints", nargs="+", help="encoders, one for each seed")
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--opts", nargs=argparse.REMAINDER, default=[])
    args = parser.parse_args()
    logging.disable(logging.INFO)
    results = []
    for seed, checkpoint in enumerate(args.checkpoints, 1):
        options = ["TRAIN.CHECKPOINT_FILE_PATH", checkpoint, "RNG_SEED", seed, *GENERATOR_ALONE]
        options += ["OUTPUT_DIR", args.output / str(seed), "DATA.PATH_TO_DATA_DIR", args.output]
        cfg = load_config("projects/videomoco/configs/demo.yaml", [*options, *args.opts])
        run_job(cfg)
        results.append(distances(cfg))
    print("| Frames chosen by | Mean distance | Each encoder |")
    for name in results[0]:
        values = [result[name] for result in results]
        print(f"| {name} | {np.mean(values):.4f} | {', '.join(f'{v:.4f}' for v in values)} |")


if __name__ == "__main__":
    main()
