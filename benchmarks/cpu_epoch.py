"""CPU time of a training epoch on one thread: ours, against plain Conv3d and whole-window decoding.

    python benchmarks/cpu_epoch.py --cfg FILE [KEY VALUE ...]

Both sides run the same engine, in turns, one step each. The plain side seeks to a clip, converts
every frame of its window to RGB, picks its frames, and normalises and resizes them as float32.
"""

import contextlib
import itertools
import time

import av
import numpy as np
import torch
from torch.nn import functional

from slowvid.cli.arguments import config_parser
from slowvid.config import load_config
from slowvid.datasets import Kinetics
from slowvid.engine.job.sets import build_sets
from slowvid.engine.step.train_engine import TrainEngine
from slowvid.engine.train_loader import TrainLoader
from slowvid.models import pack_pathways, pathway_alpha
from slowvid.models.conv import plain_kernels
from slowvid.models.precision import Precision
from slowvid.tasks import Classification

CPU = torch.device("cpu")


class WholeWindow(Kinetics):
    def __init__(self, cfg, split):
        super().__init__(cfg, split)
        self.data = cfg.DATA

    def __getitem__(self, key):
        data, size = self.data, self.data.TRAIN_CROP_SIZE
        window = self.read_window(self.catalog.path(key.index))
        clip = window[torch.linspace(0, len(window) - 1, data.NUM_FRAMES).long()]
        clip = (clip.float() / 255 - torch.tensor(data.MEAN)) / torch.tensor(data.STD)
        scale = np.random.uniform(*data.TRAIN_JITTER_SCALES) / min(clip.shape[1:3])
        shape = [max(round(side * scale), size) for side in clip.shape[1:3]]
        clip = functional.interpolate(clip.permute(3, 0, 1, 2), shape, mode="bilinear")
        top, left = (np.random.randint(side - size + 1) for side in shape)
        clip = clip[..., top : top + size, left : left + size]
        clip = clip.flip(-1) if np.random.rand() < 0.5 else clip
        return {"frames": clip[None], "label": int(self.catalog.label(key.index))}

    def read_window(self, path):
        with av.open(path) as container:
            stream = container.streams.video[0]
            stream.thread_count = 1
            rate = stream.average_rate
            span = round(
                self.data.NUM_FRAMES * self.data.SAMPLING_RATE * rate / self.data.TARGET_FPS
            )
            start = np.random.randint(max(stream.frames - span, 0) + 1) / rate
            container.seek(int(start / stream.time_base), stream=stream)
            frames = (frame for frame in container.decode(stream) if frame.time >= start)
            window = [
                f.to_ndarray(format="rgb24", threads=1) for f in itertools.islice(frames, span)
            ]
        return torch.from_numpy(np.stack(window))


class OnFloatClips(Classification):
    def pathways(self, frames):
        return [clips.contiguous() for clips in pack_pathways(frames, pathway_alpha(self.cfg))]


def steps(cfg, task, sets, kernels):
    """Yield the seconds of loading and of computing, for each step of two epochs."""
    feed = TrainLoader(cfg, task, sets, CPU)
    engine = TrainEngine(task, task.build_nets(), cfg, Precision(CPU))
    batches = feed.batches(0)
    for step in range(feed.plan.first_step(2)):
        start = time.process_time()
        parts = next(batches).micro_batches
        loaded = time.process_time()
        with kernels():
            engine.forward_backward(parts, feed.plan.clock(step))
            engine.optimizer_step()
        yield loaded - start, time.process_time() - loaded


def main():
    args = config_parser("", __doc__).parse_intermixed_args()
    cfg = load_config(args.cfg, [*args.overrides, "TRAIN.NUM_WORKERS", 0, "SOLVER.MAX_EPOCH", 2])
    torch.set_num_threads(1)
    cfg, sets = build_sets(cfg, "train")
    ours = steps(cfg, Classification(cfg), sets, contextlib.nullcontext)
    plain = steps(cfg, OnFloatClips(cfg), {"": WholeWindow(cfg, "train")}, plain_kernels)
    epochs = np.split(np.array(list(zip(plain, ours, strict=True))), 2)
    for title, times in zip(("First epoch", "With the index warm"), epochs, strict=True):
        totals = times.sum(0)
        print(f"{title}: {totals[0].sum() / totals[1].sum():.2f}x")
        for name, (loading, computing) in zip(("plain", "ours"), totals, strict=True):
            print(f"  {name:6} {loading:6.1f} s loading + {computing:6.1f} s computing")


if __name__ == "__main__":
    main()
