"""Time loading, from file to augmented clip, against torchcodec and decord, one thread each.

Every decoder reads the same frames and is followed by the same uint8 transforms. The peers are
told each video's length and size for nothing; slowvid's first epoch has to find them.
"""

import argparse
import functools
import math
import os
import tempfile

import torch
from decoders import peers, race, report, torchcodec_cropping

from slowvid.config.loading import build_config
from slowvid.config.sources import override_settings
from slowvid.data_tools.encoder import VideoEncoder
from slowvid.datasets import Kinetics, SampleKey, iter_frames, read_frames
from slowvid.datasets.decoder import open_video
from slowvid.datasets.decoder.index_cache import INDEX_CACHE
from slowvid.datasets.transforms import spatial as transforms

WARM, COLD = "slowvid", "slowvid, first epoch"


class Work:
    """One split of the real `Kinetics` data set, and the same samples by way of a peer."""

    def __init__(self, paths, split, num_frames, sampling_rate, folder):
        with open(os.path.join(folder, f"{split}.csv"), "w") as file:
            file.writelines(f"{path} {row % 2}\n" for row, path in enumerate(paths))
        keys = {
            "NUM_GPUS": 0,
            "MODEL.NUM_CLASSES": 2,
            "DATA.PATH_TO_DATA_DIR": folder,
            "DATA.NUM_FRAMES": num_frames,
            "DATA.SAMPLING_RATE": sampling_rate,
        }
        cfg = build_config(override_settings([word for pair in keys.items() for word in pair]))
        self.dataset = Kinetics(cfg, split)
        self.paths = paths
        self.timings = {path: open_video(path).timing() for path in paths}
        self.sizes = {path: tuple(read_frames(path, [0]).shape[1:3]) for path in paths}

    def warm(self, path, seed):
        torch.default_generator.manual_seed(seed)
        return self.dataset[SampleKey(self.paths.index(path))]["frames"]

    def cold(self, path, seed):
        kept = INDEX_CACHE.entries
        INDEX_CACHE.clear()
        self.warm(path, seed)
        INDEX_CACHE.entries = kept

    def training_clip(self, decoder, path, seed):
        torch.default_generator.manual_seed(seed)
        rule = self.dataset.pipeline.training_crop
        indices = self.dataset.pipeline.sampler.random(self.timings[path]).tolist()
        short_side = transforms.random_short_side(rule.scales)
        size = transforms.short_side_size(*self.sizes[path], short_side)
        clip = decoder(path, indices, size)
        return transforms.TrainingCrop(rule.size, (short_side, short_side))(clip)

    def cropped_by_torchcodec(self, path, seed):
        torch.default_generator.manual_seed(seed)
        rule = self.dataset.pipeline.training_crop
        indices = self.dataset.pipeline.sampler.random(self.timings[path]).tolist()
        box = rule.box(*self.sizes[path])
        return rule.finish(torchcodec_cropping(path, indices, (box.height, box.width)))

    def views_apart(self, decoder, path, seed):
        clips = self.dataset.pipeline.sampler.spread(self.timings[path], 10).tolist()
        views = [
            self._crops(decoder, path, indices)[crop] for indices in clips for crop in range(3)
        ]
        return torch.stack(views)

    def views_together(self, decoder, path, seed):
        clips = torch.from_numpy(self.dataset.pipeline.sampler.spread(self.timings[path], 10))
        distinct, places = clips.unique(return_inverse=True)
        crops = self._crops(decoder, path, distinct.tolist())
        return torch.stack([crop[clip] for clip in places for crop in crops])

    def _crops(self, decoder, path, indices):
        side = self.dataset.pipeline.views.size
        clip = decoder(path, indices, transforms.short_side_size(*self.sizes[path], side))
        clip = transforms.resize_short_side(clip, side)
        boxes = transforms.spread_boxes(*clip.shape[1:3], side, 3)
        return [transforms.crop(clip, box) for box in boxes]


def psnr(original: str, copy: str) -> float:
    pairs = zip(iter_frames(original), iter_frames(copy), strict=True)
    errors = [(a.float() - b.float()).square().mean().item() for a, b in pairs]
    return 10 * math.log10(255**2 * len(errors) / sum(errors))


def on_copy(copies, function):
    return lambda path, seed: function(copies[path], seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="+", type=os.path.abspath)
    parser.add_argument("--clips", type=int, default=100, help="random clips from each video")
    parser.add_argument("--tests", type=int, default=8, help="repeats of the 10 x 3 view test")
    args = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        compare(args.videos, args.clips, args.tests, folder)


def compare(videos: list[str], clips: int, tests: int, folder: str) -> None:
    decoders = peers()
    copies = {path: os.path.join(folder, f"{number}.mp4") for number, path in enumerate(videos)}
    for path, copy in copies.items():
        VideoEncoder().write(open_video(path), copy)
        size = os.path.getsize(copy) / os.path.getsize(path)
        print(f"{path}: its prepared copy is {size:.0%} of its size, at {psnr(path, copy):.1f} dB")
    print("CPU time, summed over the videos.")

    for num_frames, rate in (32, 2), (8, 8):
        work = Work([*videos, *copies.values()], "train", num_frames, rate, folder)
        theirs = {name: functools.partial(work.training_clip, d) for name, d in decoders.items()}
        theirs["torchcodec, approximate seek, cropping"] = work.cropped_by_torchcodec
        entrants = {**theirs, COLD: work.cold, WARM: work.warm}
        if num_frames == 8:
            entrants |= {f"prepared: {name}": on_copy(copies, f) for name, f in entrants.items()}
        race(entrants, videos, 1)  # Loads libraries, and builds the indexes that may be kept.
        times = race(entrants, videos, clips)
        fastest = min(theirs, key=times.__getitem__)
        report(f"A training clip of {num_frames} frames at stride {rate}", times, fastest)

    work = Work(videos, "test", 8, 8, folder)
    families = {name.partition(",")[0] for name in decoders}
    best = [min((n for n in decoders if n.startswith(f)), key=times.__getitem__) for f in families]
    apart = {f"{n}, by view": functools.partial(work.views_apart, decoders[n]) for n in best}
    once = {f"{n}, one pass": functools.partial(work.views_together, decoders[n]) for n in best}
    entrants = {**apart, **once, COLD: work.cold, WARM: work.warm}
    race(entrants, videos, 1)  # The first to hold 30 views would pay for the process's growth.
    times = race(entrants, videos, tests)
    report("A test of 10 x 3 views, 8 frames at stride 8", times, min(apart, key=times.__getitem__))


if __name__ == "__main__":
    main()
