"""Time every command and `Predictor` method, with start-up, on small and large inputs.

Each row runs in a new process, with an empty feature cache. The inputs are one video (360p or
1080p, 10 seconds or an hour) or a folder of tiny videos (10 or 10,000). The column "decoding" is
the CPU time that plain PyAV takes to decode every frame of the input.

By default the model is tiny, so that what slowvid adds to the network shows. All rows together
take hours. To choose some, match their names:

    python benchmarks/commands.py --list
    python benchmarks/commands.py --rows "predict.*1080p-10s" "extract.*10000-videos"
    python benchmarks/commands.py --model runs/mine --rows "Predictor.*360p-10s"
"""

import argparse
import functools
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from timeline_memory import repeat

FPS = 30
CLIP_SECONDS = 10
#: Each video's height and seconds.
VIDEOS = {
    "360p-10s": (360, 10),
    "1080p-10s": (1080, 10),
    "360p-1h": (360, 3600),
    "1080p-1h": (1080, 3600),
}
FOLDERS = {"10-videos": 10, "10000-videos": 10_000}
TINY_CONFIG = """
_BASE_: configs/demo/classify.yaml
TRAIN: {DATASET: kinetics, BATCH_SIZE: 4, EVAL_PERIOD: 1}
TEST: {NUM_ENSEMBLE_VIEWS: 1}
DATA: {NUM_FRAMES: 8, SAMPLING_RATE: 8, VAL_FRACTION: 0.2, TEST_FRACTION: 0.2}
RESNET: {WIDTH_PER_GROUP: 4}
SOLVER: {MAX_EPOCH: 1}
LOG_MODEL_INFO: False
"""

# A row is a shell command, or Python that can use `model` and `source`, the input's path. The names
# in braces are attributes of `Workspace`, or {source} and {out}, an empty folder.
_JOB = "--cfg {config} DATA.PATH_TO_DATA_DIR {source} OUTPUT_DIR {out}/run"
ON_A_VIDEO = {
    "predict": "slowvid predict {model} {source}",
    "predict --window": "slowvid predict {model} {source} --window 2 --out {out}/a.csv",
    "predict --events": "slowvid predict {model} {source} --events",
    "predict --cut": "slowvid predict {model} {source} --events --cut {out}/clips",
    "predict --draw": "slowvid predict {model} {source} --window 2 --draw {out}/a.mp4",
    "predict, live": "cat {source} | slowvid predict {model} - --every-window",
    "extract --window": "slowvid extract {model} {source} --window 2 --out {out}/features",
    "export's script": "python {script} {source} --events",
    "Predictor.scores": "model.scores(source)",
    "Predictor.scores, bytes": "model.scores(open(source, 'rb'))",
    "Predictor.classify": "model.classify(source)",
    "Predictor.features": "model.features(source)",
    "Predictor.timeline": "list(model.timeline(source))",
    "Predictor.feature_timeline": "list(model.feature_timeline(source))",
    "Predictor.events": "model.events(source)",
    "Predictor.event_finder": "list(model.event_finder().events(model.timeline(source)))",
    "Predictor.stream": "s = model.stream(30); [s.push(frame) for frame in iter_frames(source)]",
    "Predictor.watch": "list(model.watch(piped(source), every_window=True))",
    "Predictor.watch_events": "list(model.watch_events(piped(source), every_window=True))",
    "Predictor.actions": "list(Predictor({detection_model}).actions(source))",
}
ON_A_FOLDER = {
    "run": f"slowvid run {_JOB}",
    "crossval": f"slowvid crossval --folds 2 {_JOB} TRAIN.BATCH_SIZE 2",
    "sweep": f"slowvid sweep --seeds 2 {_JOB}",
    "check": f"slowvid check {_JOB}",
    "prepare": f"slowvid prepare --out {{out}}/copy {_JOB}",
    "bench": f"slowvid bench {_JOB}",
    "report": "slowvid report {run} --out {out}/a.html",
    "predict": "slowvid predict {model} {source} --out {out}/a.csv",
    "extract": "slowvid extract {model} {source} --out {out}/features",
    "search": "slowvid search {features} {source}/even/0.mp4",
    "Predictor.scores": "model.scores(glob.glob(source + '/*/*.mp4'))",
}
ON_THE_MODEL = {
    "a misspelt option": "! slowvid run --cfg {config} SOLVER.BASE_RL 0.1",
    "importing torch": "python -c 'import torch'",
    "Predictor": "model.class_names",
    "export": "slowvid export {model} --out {out}/a.onnx",
    "export, int8": "slowvid export {model} --out {out}/a.onnx --precision int8",
    "average": "slowvid average {model} {model_copy} --out {out}/a.pyth",
}
_PYTHON_START = """
import glob, subprocess, sys
from slowvid.datasets import iter_frames
from slowvid.inference import Predictor
model, source = Predictor(sys.argv[1]), sys.argv[2]

def piped(path):
    global sender
    sender = subprocess.Popen(["cat", path], stdout=subprocess.PIPE)
    return f"/dev/fd/{sender.stdout.fileno()}"
"""


class Row(NamedTuple):
    """One thing to time."""

    title: str
    command: str
    #: A key of `VIDEOS` or `FOLDERS`, or "" for none.
    source: str

    @property
    def name(self) -> str:
        return f"{self.title} @ {self.source}" if self.source else self.title


class Cost(NamedTuple):
    """What a command took. The CPU seconds are those of all its processes."""

    wall_seconds: float
    cpu_seconds: float
    #: Of the largest process.
    peak_mib: float


class CommandFailed(Exception):
    """Holds the end of a command's output."""


def all_rows() -> Iterator[Row]:
    for commands, sources in ((ON_THE_MODEL, [""]), (ON_A_VIDEO, VIDEOS), (ON_A_FOLDER, FOLDERS)):
        for title, command in commands.items():
            yield from (Row(title, command, source) for source in sources)


def write_video(path: Path, codec: str, height: int, width: int, frames: int, seed: int) -> None:
    """Write a smooth random picture that drifts sideways."""
    path.parent.mkdir(parents=True, exist_ok=True)
    coarse = np.random.default_rng(seed).integers(0, 256, (18, 32, 3), np.uint8)
    picture = av.VideoFrame.from_ndarray(coarse, "rgb24")
    planes = picture.reformat(width, height, "yuv420p", interpolation="BICUBIC").to_ndarray()
    options = {"preset": "veryfast", "g": "60"} if codec == "libx264" else {}
    with av.open(str(path), "w") as file:
        stream = file.add_stream(codec, FPS, options)
        stream.height, stream.width = height, width
        for number in range(frames):
            shifted = np.roll(planes, 2 * number, axis=1)
            file.mux(stream.encode(av.VideoFrame.from_ndarray(shifted, "yuv420p")))
        file.mux(stream.encode(None))


def measure(command: str) -> Cost:
    """Run a shell command with an empty cache, and raise `CommandFailed` if it fails."""
    command = re.sub(r"(^|[|!] )slowvid ", r"\1python -m slowvid ", command)
    command = re.sub(r"(^|[|!] )python ", rf"\1{shlex.quote(sys.executable)} ", command)
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryFile("w+") as output:
        hub = os.environ.get("HF_HOME", os.path.join(_cache_home(), "huggingface"))
        environment = os.environ | {"XDG_CACHE_HOME": cache, "HF_HOME": hub}
        start = time.perf_counter()
        shell = subprocess.Popen(command, shell=True, stdout=output, stderr=output, env=environment)
        _, status, usage = os.wait4(shell.pid, 0)
        wall_seconds = time.perf_counter() - start
        if status:
            output.seek(0)
            raise CommandFailed(f"{output.read()[-3000:]}\nThis failed: {command}")
    return Cost(wall_seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def _cache_home() -> str:
    return os.environ.get("XDG_CACHE_HOME", os.path.expanduser("~/.cache"))


class Workspace:
    """Makes each input when a row first needs it, and keeps it in a folder.

    Args:
        folder: Where the inputs go. Those of an earlier call are used again.
        model: A run's folder, or "" for the tiny model.
        detection_model: The run of an action detection model, or "".
    """

    def __init__(self, folder: Path, model: str, detection_model: str) -> None:
        self._folder = folder
        self._model = model
        self._detection_model = detection_model
        folder.mkdir(parents=True, exist_ok=True)

    def measure(self, row: Row) -> Cost:
        with tempfile.TemporaryDirectory(dir=self._folder) as out:
            return measure(self._fill_in(row.command, row.source, out))

    def _fill_in(self, command: str, source: str, out: str | Path) -> str:
        is_python = "model." in command or "Predictor(" in command
        places = {
            "out": lambda: out,
            "source": lambda: self.source(source),
            "config": self._config,
            "model": self.model,
            "model_copy": self._model_copy,
            "detection_model": lambda: self._detection_model,
            "script": lambda: self._result_of("export", "") / "a_predict.py",
            "run": lambda: self._result_of("run", source) / "run",
            "features": lambda: self._result_of("extract", source) / "features",
        }
        quote = repr if is_python else shlex.quote
        command = re.sub(r"\{(\w+)\}", lambda name: quote(str(places[name[1]]())), command)
        if not is_python:
            return command
        arguments = [self.model(), self.source(source) if source else ""]
        return shlex.join(["python", "-c", _PYTHON_START + command, *map(str, arguments)])

    def model(self) -> Path:
        return Path(self._model) if self._model else self._result_of("run", "10-videos") / "run"

    def source(self, name: str) -> Path:
        """Return the path of a video or of a folder of videos."""
        # Matroska can also be read from a pipe.
        path = self._folder / (name if name in FOLDERS else f"{name}.mkv")
        if path.exists():
            return path
        unfinished = path.with_name(f"unfinished-{path.name}")
        if name in FOLDERS:
            for number in range(FOLDERS[name]):
                video = unfinished / ("odd" if number % 2 else "even") / f"{number}.mp4"
                write_video(video, "mpeg4", 32, 32, frames=8, seed=number)
        else:
            height, seconds = VIDEOS[name]
            clip = self._folder / f"{height}p.mp4"
            if not clip.exists():
                write_video(clip, "libx264", height, height * 16 // 9, CLIP_SECONDS * FPS, seed=0)
            repeat(str(clip), str(unfinished), seconds)
        return unfinished.rename(path)

    def _config(self) -> Path:
        (self._folder / "tiny.yaml").write_text(TINY_CONFIG)
        return self._folder / "tiny.yaml"

    def _model_copy(self) -> Path:
        copy = self._folder / "model_copy"
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(self.model(), copy)
        return copy

    def _result_of(self, title: str, source: str) -> Path:
        """Run a row whose output another row needs, and return the folder of that output."""
        model_name = re.sub(r"\W", "_", "" if title == "run" else self._model)
        out = self._folder / f"{title}-{source}{model_name}"
        if not (out / "finished").exists():
            command = (ON_A_FOLDER if source else ON_THE_MODEL)[title]
            measure(self._fill_in(command, source, out))
            (out / "finished").touch()
        return out


@functools.cache
def decoding_seconds(workspace: Workspace, source: str) -> float:
    """Return the CPU seconds in which PyAV decodes an input, judged by 10 s or 100 videos."""
    if source in FOLDERS:
        files = sorted(workspace.source(source).glob("*/*.mp4"))[:100]
        factor = FOLDERS[source] / len(files)
    else:
        height, seconds = VIDEOS[source]
        files, factor = [workspace.source(f"{height}p-10s")], seconds / CLIP_SECONDS
    start = time.process_time()
    for path in files:
        with av.open(str(path)) as file:
            file.streams.video[0].codec_context.thread_count = 1
            for _ in file.decode(video=0):
                pass
    return factor * (time.process_time() - start)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--rows", nargs="+", default=[""], metavar="REGEX", help="default: all")
    add("--list", action="store_true", help="print the names of the rows, and run nothing")
    add("--model", default="", metavar="RUN", help="for the rows that use a trained classifier")
    add("--detection-model", default="", metavar="RUN", help="needed by Predictor.actions")
    add("--folder", type=Path, help="keep the inputs here, for the next call")
    args = parser.parse_args()
    rows = [row for row in all_rows() if any(re.search(text, row.name) for text in args.rows)]
    if not args.detection_model:
        rows = [row for row in rows if "{detection_model}" not in row.command]
    if not rows:
        parser.error("no row matches")
    if args.list:
        print("\n".join(row.name for row in rows))
        return
    print(f"{'':44} {'wall s':>8} {'CPU s':>8} {'decoding':>9} {'peak MiB':>9}")
    failed_rows = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.folder or Path(scratch)).absolute()
        workspace = Workspace(folder, args.model, args.detection_model)
        for row in rows:
            try:
                wall, cpu, peak = workspace.measure(row)
            except CommandFailed as error:
                print(f"{row.name:44} failed:\n{error}", flush=True)
                failed_rows.append(row.name)
                continue
            decoding = f"{decoding_seconds(workspace, row.source):.1f}" if row.source else ""
            print(f"{row.name:44} {wall:8.1f} {cpu:8.1f} {decoding:>9} {peak:9.0f}", flush=True)
    if failed_rows:
        sys.exit(f"These rows failed: {'; '.join(failed_rows)}")


if __name__ == "__main__":
    main()
