"""Whether one `slowvid predict` keeps up with several cameras, and at what cost.

`ffmpeg` makes a different moving picture for each camera, and sends it over loopback in real time.
The streams' scores are then compared with those of the files. Further options, such as
`--every-window` or `--classes`, go to `slowvid predict`.
"""

import argparse
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil

PREDICT = [sys.executable, "-m", "slowvid", "predict"]
FFMPEG = ["ffmpeg", "-nostdin", "-v", "error"]
# The files' scores must be computed, and not be read from an earlier call's cache.
ENVIRONMENT = {**os.environ, "SLOWVID_VIEW_CACHE_GB": "0"}


def write_footage(path: Path, number: int, size: str, seconds: float) -> None:
    """Write H.264 at 30 fps, in which no two frames are alike, and no two cameras."""
    picture = f"testsrc2=size={size}:rate=30:duration={seconds},hue=h={70 * number}"
    encoding = ["-c:v", "libx264", "-preset", "ultrafast", "-b:v", "1M", "-g", "60"]
    subprocess.run([*FFMPEG, "-f", "lavfi", "-i", picture, *encoding, path], check=True)


def free_url() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"


class Usage:
    """Watches the memory and the CPU time of a process and its children."""

    def __init__(self, pid: int) -> None:
        self.process = psutil.Process(pid)
        #: The largest sum of proportional set sizes, which counts shared pages once.
        self.peak_bytes = 0
        self._cpu_seconds_by_pid: dict[int, float] = {}
        threading.Thread(target=self._watch_memory, daemon=True).start()

    def cpu_seconds(self) -> float:
        for process in self._processes():
            with contextlib.suppress(psutil.Error):
                self._cpu_seconds_by_pid[process.pid] = sum(process.cpu_times()[:2])
        return sum(self._cpu_seconds_by_pid.values())

    def _processes(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.Error):
            return [self.process, *self.process.children(recursive=True)]
        return []

    def _watch_memory(self) -> None:
        while processes := self._processes():
            with contextlib.suppress(psutil.Error):
                used = sum(process.memory_full_info().pss for process in processes)
                self.peak_bytes = max(self.peak_bytes, used)
            time.sleep(2)  # Reading the sizes takes CPU time from what is being measured.


def follow_streams(
    checkpoint: str, files: dict[str, Path], options: list[str], seconds: float
) -> tuple[list[dict], int]:
    """Return the printed rows, each with its time and the CPU time so far, and the peak memory."""
    rows, ended = [], set()
    with contextlib.ExitStack() as stack:
        for url, path in files.items():
            sending = ["-re", "-i", str(path), "-c", "copy", "-f", "mpegts", f"{url}?listen=1"]
            sender = stack.enter_context(subprocess.Popen([*FFMPEG, *sending]))
            stack.callback(sender.kill)
        command = [*PREDICT, checkpoint, *files, *options]
        predict = stack.enter_context(
            subprocess.Popen(command, stdout=subprocess.PIPE, env=ENVIRONMENT)
        )
        stack.callback(predict.send_signal, signal.SIGTERM)
        usage = Usage(predict.pid)
        for line in predict.stdout or ():
            row = json.loads(line) | {"printed": time.monotonic(), "cpu": usage.cpu_seconds()}
            rows.append(row)
            if row["end"] > seconds - 0.1:
                ended.add(row["video"])
            if len(ended) == len(files):
                break
    return rows, usage.peak_bytes


def default_window(checkpoint: str) -> float:
    """Return the window of live input in seconds. A row's times are rounded to whole frames."""
    # Imported late, or this process would share torch's pages and lower the measured memory.
    from slowvid.runtime.reader import Spacing, VideoReader
    from slowvid.tasks.loaded_model import load_trained

    trained = load_trained(checkpoint)
    window, _ = VideoReader(trained.cfg, trained.pipeline).window_and_stride(Spacing())
    return window


def score_files(
    checkpoint: str, files: dict[str, Path], options: list[str], out: Path
) -> dict[tuple[str, float], list[float]]:
    """Return the files' scores, by the URL of the file's stream and the window's start."""
    options = [option for option in options if option != "--every-window"]
    command = [*PREDICT, checkpoint, *map(str, files.values()), "--out", str(out), *options]
    subprocess.run(command, check=True, env=ENVIRONMENT, stdout=subprocess.DEVNULL)
    url_of_file = {str(path): url for url, path in files.items()}
    rows = json.loads(out.read_text())
    return {(url_of_file[row["video"]], row["start"]): row["scores"] for row in rows}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("checkpoint")
    parser.add_argument("--cameras", type=int, default=4, help="how many (default: 4)")
    parser.add_argument("--size", default="640x360", help="of each picture (default: 640x360)")
    parser.add_argument("--seconds", type=float, default=40, help="of each stream (default: 40)")
    args, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.mp4") for number in range(args.cameras)]
        for number, path in enumerate(paths):
            write_footage(path, number, args.size, args.seconds)
        files = {free_url(): path for path in paths}
        rows, peak_bytes = follow_streams(args.checkpoint, files, options, args.seconds)
        if len(rows) <= args.cameras:
            sys.exit("Too few windows were scored to measure anything.")
        window = f"--window={default_window(args.checkpoint)}"
        expected = score_files(args.checkpoint, files, [window, *options], Path(folder, "a.json"))

    by_camera = [[row for row in rows if row["video"] == url] for url in files]
    skipped = sum(own_rows[-1]["skipped"] for own_rows in by_camera if own_rows)
    print(f"{len(rows)} of {len(expected)} windows were scored, and {skipped} skipped.")
    # A camera that falls behind prints each line later than the last, counted from its window.
    lateness = [[row["printed"] - row["end"] for row in own_rows] for own_rows in by_camera]
    drift = max(delays[-1] - min(delays) for delays in lateness if delays)
    print(f"The last lines were {drift:.1f} s later than their camera's most prompt line.")
    print(f"Memory of all processes: at most {peak_bytes / 1e9:.2f} GB (PSS).")
    # The first batch is left out, because it includes the start-up.
    first, later_rows = rows[args.cameras - 1], rows[args.cameras :]
    video_seconds = sum(row["end"] - row["start"] for row in later_rows)
    cost = (rows[-1]["cpu"] - first["cpu"]) / video_seconds
    print(f"CPU seconds for each scored second of video: {cost:.3f}.")
    print(f"So {args.cameras} cameras need {cost * args.cameras:.2f} cores.")
    live_scores = np.array([row["scores"] for row in rows])
    file_scores = np.array([expected[row["video"], row["start"]] for row in rows])
    differences = np.abs(live_scores - file_scores)
    # A confident model's scores are nearly 0 and 1 whatever it sees, which hides differences.
    relative = differences / np.maximum(np.abs(file_scores), 1e-30)
    print(
        f"Largest difference from the files' scores: {differences.max():.1e}, and "
        f"{relative.max():.1e} relative to the score."
    )


if __name__ == "__main__":
    main()
