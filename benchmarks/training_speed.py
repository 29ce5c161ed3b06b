"""One table of training speeds: the step alone, and from video files to gradients.

    python benchmarks/training_speed.py [--cfg FILE] [--cpu] [--toy] [KEY VALUE ...]

It times SlowFast 8x8 R50, MViTv2-S and a frozen X-CLIP with random weights, or else one config.
Each row is one rank in a process of its own. Rows that the time does not reach are left out.
"""

import argparse
import contextlib
import importlib.util
import itertools
import json
import math
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time

import slowvid  # noqa: F401  Before torch, as in every command.

# isort: split
import numpy as np
import torch

from slowvid.config import load_config
from slowvid.datasets.builtin.demo.files import write_h264
from slowvid.engine.bench import as_one_rank, seconds_per_call
from slowvid.engine.job.sets import build_sets
from slowvid.engine.step.train_engine import TrainEngine
from slowvid.engine.train_loader import TrainLoader
from slowvid.models.conv import plain_kernels
from slowvid.models.precision import configure_device
from slowvid.models.spec import with_model_input
from slowvid.tasks import build_task
from slowvid.utils.machine import usable_cores
from slowvid.utils.signals import StopRequest
from slowvid.utils.tensors import map_tensors

MODELS = {
    "SlowFast": "configs/Kinetics/SLOWFAST_8x8_R50.yaml",
    "MViTv2-S": "configs/Kinetics/MVITv2_S_16x4.yaml",
    "X-CLIP": "configs/finetune/lora.yaml",
}
PLAIN = "CHANNELS_LAST False CUDNN_BENCHMARK False DATA_LOADER.AUGMENT_ON_DEVICE False"
MIXED = "TRAIN.MIXED_PRECISION True TRAIN.AMP_DTYPE"
# In the order in which they are timed.
VARIANTS = {
    "plain fp32": f"{PLAIN} TRAIN.MIXED_PRECISION False",
    "ours, fp32": "TRAIN.MIXED_PRECISION False",
    "peer, fp32": "",
    "ours, bfloat16": f"{MIXED} bfloat16",
    "plain autocast": f"{PLAIN} {MIXED} bfloat16",
    "peer, autocast": "",
    "ours, float16": f"{MIXED} float16",
    "ours, compiled": f"{MIXED} bfloat16 COMPILE True",
}
TOY = "DATA.TRAIN_CROP_SIZE 32 DATA.TRAIN_JITTER_SCALES [32,40] DATA.NUM_FRAMES 8"


def time_ours(cfg, device, steps, is_plain):
    cfg, sets = build_sets(cfg, "train")
    task = build_task(cfg)
    feed, nets = TrainLoader(cfg, task, sets, device), task.build_nets()
    for dataset in sets.values():
        dataset.fill_cache(device, StopRequest())
    task.before_first_step(nets, sets)
    for net in nets.values() if is_plain else []:
        # Our clips arrive channels-last, which alone would choose the tuned kernels.
        net.register_forward_pre_hook(lambda _, x: map_tensors(torch.Tensor.contiguous, x))
    with feed.loader, plain_kernels() if is_plain else contextlib.nullcontext():
        engine = TrainEngine(task, nets, cfg, configure_device(cfg, device))
        if is_plain:
            torch.backends.cuda.matmul.allow_tf32 = False  # torch's default.
        batches = itertools.chain.from_iterable(feed.batches(0) for _ in itertools.count())

        def train(parts):
            engine.forward_backward(parts, feed.plan.clock(0))
            engine.optimizer_step()

        return both_times(
            train, (loaded.micro_batches for loaded in batches), steps, cfg.TRAIN.NUM_WORKERS
        )


def time_peer(cfg, device, steps, autocast):
    from peer import batches_and_step

    return both_times(*batches_and_step(cfg, device, autocast), steps, cfg.TRAIN.NUM_WORKERS)


def both_times(train, batches, steps, workers):
    """Return the seconds of a step alone, and with its batch."""
    first = next(batches)
    train(first)  # Autotuning tries kernels that take far more memory.
    if torch.cuda.is_initialized():
        torch.cuda.reset_peak_memory_stats()
    alone = seconds_per_call(lambda: train(first), steps, warm_up=min(steps // 2, 3))
    # The warm-up uses what the workers have read ahead meanwhile.
    return alone, seconds_per_call(
        lambda: train(next(batches)), max(steps, 2 * workers), 2 * workers
    )


def measure(path, overrides, variant, steps):
    cfg = as_one_rank(with_model_input(load_config(path, [*overrides, *VARIANTS[variant].split()])))
    device = torch.device("cuda", 0) if cfg.NUM_GPUS else torch.device("cpu")
    if variant.startswith("peer"):
        times = time_peer(cfg, device, steps, autocast="autocast" in variant)
    else:
        times = time_ours(cfg, device, steps, is_plain=variant.startswith("plain"))
    on_host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    memory = torch.cuda.max_memory_allocated() if cfg.NUM_GPUS else on_host
    print(json.dumps([*(cfg.TRAIN.BATCH_SIZE / seconds for seconds in times), memory / 2**30]))


def write_videos(folder, toy):
    """A drifting texture, in the size and length of Kinetics' clips."""
    count, height, width = (40, 48, 64) if toy else (300, 256, 340)
    coarse = np.random.default_rng(0).integers(0, 256, (height // 4, width // 4, 3), np.uint8)
    texture = coarse.repeat(4, 0).repeat(4, 1)
    write_h264(f"{folder}/a.mp4", np.stack([np.roll(texture, n, (0, 1)) for n in range(count)]))
    return [f"{folder}/a.mp4"]


def write_backbone(folder, toy):
    import transformers

    transformers.logging.disable_progress_bar()
    vision = {"image_size": 32, "num_hidden_layers": 1} if toy else {}
    config = transformers.XCLIPConfig(text_config={"num_hidden_layers": 1}, vision_config=vision)
    transformers.XCLIPModel(config).save_pretrained(folder)
    size = config.vision_config.image_size
    transformers.VideoMAEImageProcessor(size=size, crop_size=size).save_pretrained(folder)
    return ["MODEL.BACKBONE", folder, "MODEL.TUNING", "frozen", "TASK_NAME", "classification"]


def jobs(args, folder):
    """Return each model's config and overrides."""
    keys = ["OUTPUT_DIR", folder, "NUM_GPUS", int(not args.cpu), "BN.NUM_SYNC_DEVICES", 1]
    keys += ["TRAIN.BATCH_SIZE", 2 if args.cpu else 8, "TRAIN.NUM_WORKERS", args.workers]
    keys += TOY.split() if args.toy else []
    cfg = load_config(args.cfg or MODELS["SlowFast"], [*keys, *args.overrides])
    if cfg.TRAIN.DATASET == "kinetics" and not cfg.DATA.PATH_TO_DATA_DIR:
        videos = itertools.cycle(args.videos or write_videos(folder, args.toy))
        with open(f"{folder}/train.csv", "w") as file:
            for number in range(512):
                os.symlink(os.path.abspath(next(videos)), f"{folder}/{number}.mp4")
                print(f"{number}.mp4", number % 2, file=file)
        keys += ["DATA.PATH_TO_DATA_DIR", folder]
    keys = [str(word) for word in (*keys, *args.overrides)]
    if args.cfg:
        return {os.path.basename(args.cfg): (args.cfg, keys)}
    found = {name: (MODELS[name], keys) for name in args.models}
    if "X-CLIP" in found and not importlib.util.find_spec("transformers"):
        print("X-CLIP is left out: it needs the pretrained extra.")
        del found["X-CLIP"]
    elif "X-CLIP" in found:
        found["X-CLIP"] = MODELS["X-CLIP"], keys + write_backbone(f"{folder}/xclip", args.toy)
    return found


def run_row(job, seconds):
    """Return its figures, or why it has none."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, __file__, "--row", json.dumps(job)]
    with subprocess.Popen(command, start_new_session=True, **pipes) as child:
        try:
            out, errors = child.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            return "out of time"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
    return errors.splitlines()[-1][:90] if child.returncode else json.loads(out.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--cfg")
    add("--models", nargs="+", choices=MODELS, default=list(MODELS))
    add("--videos", nargs="+", help="to read in turn (default: one that is generated)")
    add("--cpu", action="store_true", help="in float32 alone")
    add("--toy", action="store_true", help="small clips, to see that it runs")
    add("--steps", type=int, default=20)
    add("--workers", type=int, default=max(usable_cores() - 2, 0))
    add("--minutes", type=float, default=7.5)
    add("--no-compile", action="store_true")
    add("overrides", nargs="*")
    args = parser.parse_intermixed_args()
    args.cpu = args.cpu or not torch.cuda.is_available()
    end = time.monotonic() + 60 * args.minutes
    variants = [it for it in VARIANTS if "fp32" in it] if args.cpu else list(VARIANTS)
    variants = [it for it in variants if not (args.no_compile and "compiled" in it)]
    print(f"Videos a second on {'the CPU' if args.cpu else torch.cuda.get_device_name()}:")
    print(f"{'':28}{'step alone':>18}{'from files':>18}{'peak GiB':>10}")
    with tempfile.TemporaryDirectory() as folder:
        failed, plain, found = False, {}, jobs(args, folder)
        for variant, name in itertools.product(variants, found):
            if variant.startswith("peer") and name != "SlowFast":
                continue
            left = end - time.monotonic()
            row = run_row([*found[name], variant, args.steps], left) if left > 0 else "out of time"
            if isinstance(row, str):
                failed |= not (variant.startswith("peer") or row == "out of time")
            else:
                plain |= {name: row} if variant == "plain fp32" else {}
                base = plain.get(name, [math.nan] * 2)
                rates = (f"{row[n]:10.2f} ({row[n] / base[n]:.2f}x)" for n in (0, 1))
                row = f"{''.join(rates)}{row[2]:10.2f}"
            print(f"{name:12}{variant:16}{row}", flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    measure(*json.loads(sys.argv[2])) if sys.argv[1:2] == ["--row"] else main()
