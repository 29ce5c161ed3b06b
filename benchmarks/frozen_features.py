"""From files to features: `Predictor` against a plain `transformers` loop with X-CLIP's processor.

python benchmarks/frozen_features.py FOLDER [--videos 8] [--rounds 2] [--int8]

FOLDER holds video files, at any depth. All methods read the same frames of the same videos, on the
CPU, and take turns. Loading the models and one warm-up video are not timed. Each round has videos
of its own and the cache folder is new, so slowvid writes to its feature cache and finds nothing.
"""

import argparse
import runpy
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import av
import numpy as np
import torch
from transformers import XCLIPModel, XCLIPProcessor

from slowvid.cli import main as slowvid
from slowvid.datasets.catalog.folders import VIDEO_EXTENSIONS
from slowvid.datasets.decoder import Timing
from slowvid.inference import Predictor

MODEL = "microsoft/xclip-base-patch32"
# The plain loop takes the processor's centre crop, so slowvid must take it too.
SAME_PIXELS = ["DATA.WHOLE_PICTURE", "False", "DATA.BRIGHTEN", "False"]
PLAIN = "plain transformers loop"


def plain_loop(choose_frames):
    model, processor = XCLIPModel.from_pretrained(MODEL), XCLIPProcessor.from_pretrained(MODEL)

    @torch.no_grad()
    def features(videos):
        rows = []
        for video in videos:
            with av.open(video) as file:
                frames = list(file.decode(video=0))
            [chosen] = choose_frames(Timing(len(frames)))
            pictures = [frames[number].to_ndarray(format="rgb24") for number in chosen]
            pixels = processor(videos=pictures, return_tensors="pt").pixel_values
            rows.append(model.get_video_features(pixels).pooler_output[0])
        return torch.stack(rows)

    return features


def predictor_with(dtype, folder):
    # A frozen backbone that is used for zero-shot classification accepts a cache folder.
    overrides = ["MODEL.HEAD", "text", "MODEL.CLASS_NAMES", ["day", "night"]]
    overrides += ["PROBE.CACHE_DIR", f"{folder}/{dtype}", "TEST.DTYPE", dtype, *SAME_PIXELS]
    return Predictor(MODEL, overrides=overrides, device="cpu")


def int8_export(folder, check_video):
    arguments = ["--features", "--precision", "int8", "--check-videos", check_video]
    slowvid(["export", MODEL, "--out", f"{folder}/model.onnx", *arguments, "--opts", *SAME_PIXELS])
    model = runpy.run_path(f"{folder}/model_predict.py")["ExportedModel"]()
    return lambda videos: torch.from_numpy(np.stack([model.scores(video) for video in videos]))


def compare(methods, warm_up_video, rounds):
    """Print each method's time for a video, and how its features agree with the plain loop's."""
    wall_seconds, cpu_seconds, rows = Counter(), Counter(), defaultdict(list)
    for features in methods.values():
        features([warm_up_video])
    for videos in rounds:
        for name, features in methods.items():
            wall_start, cpu_start = time.perf_counter(), time.process_time()
            rows[name].append(features(videos))
            wall_seconds[name] += time.perf_counter() - wall_start
            cpu_seconds[name] += time.process_time() - cpu_start

    count = sum(map(len, rounds))
    print(f"{count} videos, {torch.get_num_threads()} threads")
    print("| Method | Seconds a video | Speed | CPU seconds a video | CPU speed | Least cosine |")
    for name in methods:
        cosine = torch.cosine_similarity(torch.cat(rows[name]), torch.cat(rows[PLAIN])).min()
        times = [
            f"{seconds[name] / count:.3f} | {seconds[PLAIN] / seconds[name]:.2f}x"
            for seconds in (wall_seconds, cpu_seconds)
        ]
        print(f"| {name} | {times[0]} | {times[1]} | {cosine:.6f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--videos", type=int, default=8, help="in each round")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--int8", action="store_true", help="also export to int8, and time that")
    args = parser.parse_args()
    files = sorted(str(path) for path in args.folder.rglob("*") if path.suffix in VIDEO_EXTENSIONS)
    needed = 1 + args.videos * args.rounds
    if len(files) < needed:
        parser.error(f"{args.folder} has {len(files)} videos, and {needed} are needed")
    warm_up_video, *videos = files[:: len(files) // needed][:needed]

    with tempfile.TemporaryDirectory() as folder:
        default = predictor_with("auto", folder)
        dtype, views = default._model.runner.dtype, default._model.trained.views
        methods = {PLAIN: plain_loop(views.indices), f"default ({dtype})": default.features}
        if dtype != torch.float32:
            methods["TEST.DTYPE float32"] = predictor_with("float32", folder).features
        if args.int8:
            methods["int8 export"] = int8_export(folder, warm_up_video)
        compare(methods, warm_up_video, [videos[n :: args.rounds] for n in range(args.rounds)])


if __name__ == "__main__":
    main()
