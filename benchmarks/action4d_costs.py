"""What Action4D costs at full size, on the CPU. Set OMP_NUM_THREADS=1 for steady CPU times.

    python benchmarks/action4d_costs.py step|online ...

step    one optimizer step of the published recipe at batch 1, through the engine
online  online recognition against running each window apart
"""

import argparse
import io
import json
import resource
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import torch
from scipy import sparse
from slowvid.projects.action4d import OnlineRecognizer
from slowvid.projects.action4d.data.figures import FigureScene

from slowvid.config import CfgNode, load_config
from slowvid.engine import run_job
from slowvid.models import build_model

CONFIGS = Path(__file__).parent.parent / "projects/action4d/configs"
MB = 1e6


def recipe(folder: str, *overrides: object) -> CfgNode:
    paths = ["NUM_GPUS", 0, "DATA.PATH_TO_DATA_DIR", folder, "OUTPUT_DIR", folder]
    return load_config(CONFIGS / "action4d.yaml", [*paths, *overrides])


def peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def figure(grid: list[int], length: int) -> np.ndarray:
    """A cycle of five frames, over and over."""
    return FigureScene(grid, np.random.default_rng(0)).perform("lift", range(5))[
        np.arange(length) % 5
    ]


def write_data(folder: str, frames: np.ndarray, count: int) -> None:
    """Write `count` frames, which repeat those given, and list every window of ten."""
    contents = [io.BytesIO() for _ in frames]
    for content, frame in zip(contents, frames, strict=True):
        sparse.save_npz(content, sparse.csr_matrix(frame.reshape(len(frame), -1), dtype=float))
    with tarfile.open(f"{folder}/train.tar", "w") as archive:
        for number in range(count):
            content = contents[number % len(contents)].getvalue()
            member = tarfile.TarInfo(f"figure/{number:06}.npz")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    Path(folder, "train.lst").write_text("".join(f"figure {n} 11\n" for n in range(count - 9)))


def step(folder: str) -> None:
    one_step = ["TRAIN.BATCH_SIZE", 1, "SOLVER.MAX_EPOCH", 1, "DATA_LOADER.NUM_WORKERS", 0]
    no_more = ["TRAIN.EVAL_PERIOD", 0, "TEST.ENABLE", False, "TENSORBOARD.ENABLE", False]
    cfg = recipe(folder, *one_step, *no_more)
    write_data(folder, figure(cfg.ACTION4D.GRID, 5), 10)
    before, start = psutil.Process().memory_info().rss, time.process_time()
    run_job(cfg)
    record = json.loads(Path(folder, "metrics.jsonl").read_text().splitlines()[-1])
    print(
        f"A job of one step: loss {record['loss']:.3f}, gradient norm {record['grad_norm']:.2f}, "
        f"{time.process_time() - start:.1f} s of CPU, peak {peak_memory() / MB:,.0f} MB "
        f"({before / MB:,.0f} MB before it)."
    )


@torch.no_grad()
def compare_online(name: str, length: int, sampled: int, rounds: int) -> str:
    """Windows run apart all cost the same, so only the last `sampled` of them are run."""
    cfg = load_config(CONFIGS / f"{name}.yaml")
    model, frames = build_model(cfg).eval(), torch.from_numpy(figure(cfg.ACTION4D.GRID, length))
    at_once, window = cfg.ACTION4D.ONLINE.FRAMES_AT_ONCE, cfg.DATA.NUM_FRAMES
    batches = frames.unfold(0, window, 1).movedim(-1, 1)[-sampled:].split(max(at_once // window, 1))
    model.encode(frames[:1])
    times = []
    for _ in range(rounds):
        start, recognizer = time.process_time(), OnlineRecognizer(model, window)
        scores = torch.cat([recognizer.push(chunk) for chunk in frames.split(at_once)])
        middle = time.process_time()
        expected = torch.cat([model(it.contiguous())[0].softmax(-1).mean(1) for it in batches])
        times.append([(middle - start) / len(scores), (time.process_time() - middle) / sampled])
    assert torch.equal(scores[-sampled:].argmax(1), expected.argmax(1))
    difference = float((scores[-sampled:] - expected).abs().max())
    together, apart = 1e3 * np.median(times, axis=0)
    cells = f"{together:.2f} | {apart:.2f} | {apart / together:.1f} | {difference:.0e}"
    return f"| {name} | {length} | {cells} |"


def online(folder: str) -> None:
    print("| Model | Frames | Online, ms a label | Apart, ms a label | Ratio | Largest error |")
    print("|---|---|---|---|---|---|")
    print(compare_online("demo", length=265, sampled=60, rounds=5), flush=True)
    print(compare_online("action4d", length=32, sampled=1, rounds=1), flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (step, online)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    for name in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](folder)


if __name__ == "__main__":
    main()
