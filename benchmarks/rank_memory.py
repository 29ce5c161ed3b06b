"""Count the bytes of weights, gradients and optimizer state that a rank holds after a step.

    python benchmarks/rank_memory.py [--ranks 2 3] [--cfg FILE] [KEY VALUE ...]

It takes one step of a classifier on CPU processes, under DDP and under FSDP. The default is ViT-B
with AdamW, on tiny clips: activations are not counted.
"""

import argparse
import tempfile

import torch
import torch.distributed as dist

from slowvid.config import load_config
from slowvid.engine.step.train_engine import TrainEngine
from slowvid.models.precision import Precision
from slowvid.tasks import Clock, build_task
from slowvid.utils import distributed as du
from slowvid.utils.tensors import local_shard

VIT_B = (
    "configs/Kinetics/VIT_B_16x4_FT.yaml",
    "DATA.NUM_FRAMES 2 DATA.TRAIN_CROP_SIZE 32 DATA.TEST_CROP_SIZE 32 MODEL.NUM_CLASSES 400",
)


def megabytes(tensors):
    storages = [local_shard(it).untyped_storage() for it in tensors if it is not None]
    return sum({it.data_ptr(): it.nbytes() for it in storages}.values()) / 1e6


def measure(rank, count, folder, config, overrides):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=count)
    for strategy in ("ddp", "fsdp"):
        cfg = load_config(config, [*overrides, "NUM_GPUS", 0, "DIST_STRATEGY", strategy])
        task, side = build_task(cfg), cfg.DATA.TRAIN_CROP_SIZE
        engine = TrainEngine(task, task.build_nets(), cfg, Precision(torch.device("cpu")))
        frames = torch.randint(256, (2, 1, cfg.DATA.NUM_FRAMES, side, side, 3), dtype=torch.uint8)
        batch = {"frames": frames, "label": torch.tensor([0, 1])}
        engine.forward_backward([batch], Clock(0, 1, 0, 1, 0, 1))
        engine.optimizer_step()
        weights, state = list(engine.nets["model"].parameters()), engine.solvers["model"]
        momenta = [it for entry in state.optimizer.state.values() for it in entry.values()]
        sizes = [megabytes(it) for it in (weights, (it.grad for it in weights), momenta)]
        most = map(max, zip(*du.all_gather_unaligned(sizes), strict=True))
        if rank == 0:
            print(f"| {strategy} | {count} | " + " | ".join(f"{it:.0f}" for it in most) + " |")
    du.destroy()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 3])
    parser.add_argument("--cfg")
    parser.add_argument("overrides", nargs="*", metavar="KEY VALUE")
    args = parser.parse_intermixed_args()
    overrides = ([] if args.cfg else VIT_B[1].split()) + args.overrides
    print("| Strategy | Ranks | Weights, MB | Gradients | Optimizer |\n|---|---|---|---|---|")
    for count in args.ranks:
        with tempfile.TemporaryDirectory() as folder:
            arguments = (count, folder, args.cfg or VIT_B[0], overrides)
            torch.multiprocessing.spawn(measure, arguments, nprocs=count)


if __name__ == "__main__":
    main()
