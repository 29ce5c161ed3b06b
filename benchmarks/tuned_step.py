"""Clips per second and peak memory of one rank's training step: tuned against plain fp32 eager.

    python benchmarks/tuned_step.py --cfg FILE [KEY VALUE ...]

Tuned is mixed precision, channels-last and cuDNN autotuning, without and with torch.compile. Plain
is torch as it comes. Each runs in its own process. A classifier whose config names no data gets
random clips; any other config gets its own first batch.
"""

import contextlib
import multiprocessing
import resource
from concurrent.futures import ProcessPoolExecutor

import torch

from slowvid.cli import short_errors
from slowvid.cli.arguments import config_parser
from slowvid.config import load_config
from slowvid.engine.bench import as_one_rank, time_step
from slowvid.engine.cluster.membership import check_gpus
from slowvid.engine.feed import Feed
from slowvid.engine.job.sets import build_sets
from slowvid.engine.step.stepper import Stepper
from slowvid.models.conv import plain_kernels
from slowvid.models.precision import configure_device
from slowvid.tasks import Classification, build_task
from slowvid.utils.tensors import map_tensors

SWITCHES = ("TRAIN.MIXED_PRECISION", "CHANNELS_LAST", "CUDNN_BENCHMARK", "COMPILE")
VARIANTS = {
    "plain fp32 eager": (False, False, False, False),
    "tuned": (True, True, True, False),
    "tuned and compiled": (True, True, True, True),
}


def first_batch(cfg, device):
    has_no_data = cfg.TRAIN.DATASET == "kinetics" and not cfg.DATA.PATH_TO_DATA_DIR
    if has_no_data and type(build_task(cfg)) is Classification:
        size, parts = cfg.DATA.TRAIN_CROP_SIZE, cfg.SOLVER.ACCUM_STEPS
        shape = (cfg.TRAIN.BATCH_SIZE // parts, 1, cfg.DATA.NUM_FRAMES, size, size, 3)
        frames = torch.randint(256, shape, dtype=torch.uint8, device=device)
        labels = torch.randint(cfg.MODEL.NUM_CLASSES, shape[:1], device=device)
        return {}, [{"frames": frames, "label": labels}] * parts
    cfg.TRAIN.NUM_WORKERS = 0
    cfg, sets = build_sets(cfg, "train")
    return sets, next(Feed(cfg, build_task(cfg), sets, device).batches(0)).parts


def measure(path, overrides, variant, steps):
    switches = [word for pair in zip(SWITCHES, VARIANTS[variant], strict=True) for word in pair]
    cfg = as_one_rank(load_config(path, [*overrides, *switches]))
    check_gpus(cfg.NUM_GPUS)
    device = torch.device("cuda", 0) if cfg.NUM_GPUS else torch.device("cpu")
    sets, parts = first_batch(cfg, device)
    task = build_task(cfg)
    nets = task.build_nets()
    task.before_first_step(nets, sets)
    is_plain = not any(VARIANTS[variant])
    for net in nets.values() if is_plain else []:
        # Our clips arrive channels-last, which alone would choose the tuned kernels.
        net.register_forward_pre_hook(
            lambda _, inputs: map_tensors(torch.Tensor.contiguous, inputs)
        )
    with plain_kernels() if is_plain else contextlib.nullcontext():
        stepper = Stepper(task, nets, cfg, configure_device(cfg, device))
        if is_plain:
            torch.backends.cuda.matmul.allow_tf32 = False  # torch's default.
        time_step(stepper, parts, 1)  # Autotuning tries kernels that take far more memory.
        if cfg.NUM_GPUS:
            torch.cuda.reset_peak_memory_stats()
        rate = cfg.TRAIN.BATCH_SIZE / time_step(stepper, parts, steps, warm_up=0)
    if cfg.NUM_GPUS:
        return torch.cuda.get_device_name(), rate, torch.cuda.max_memory_allocated() / 2**30
    return "CPU", rate, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def main():
    parser = config_parser("", __doc__)
    parser.prog = "tuned_step.py"
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--no-compile", action="store_true", help="leave out the compiled variant")
    args = parser.parse_intermixed_args()
    plain_rate = None
    for variant in list(VARIANTS)[: 2 if args.no_compile else 3]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            result = process.submit(measure, args.cfg, args.overrides, variant, args.steps)
            device, rate, memory = result.result()
        plain_rate = plain_rate or rate
        speed = f"{rate:8.1f} clips/s {rate / plain_rate:5.2f}x"
        print(f"{variant:20} {speed}  peak {memory:.2f} GiB on {device}", flush=True)


if __name__ == "__main__":
    with short_errors():
        main()
