"""How late `slowvid predict`'s lines are, on the real clock, with a model slower than the source.

Frames go to `ffmpeg` as a camera would make them, and from it over loopback. The delay is from the
moment a window's last frame was made to the moment its line is printed. The model is slowed by
sleeping. Then the sender is killed and started again, to see how true the times stay.
"""

import argparse
import contextlib
import io
import json
import os
import signal
import socket
import subprocess
import threading
import time
from unittest import mock

import numpy as np

from slowvid import cli
from slowvid.inference.windows import WindowPredictor

FPS, SIDE, OUTAGE_SECONDS = 30, 64, 5


def send(url: str, seconds: float) -> float:
    """Return when the first frame was made."""
    command = (
        f"ffmpeg -v error -probesize 32 -f rawvideo -pix_fmt rgb24 -s {SIDE}x{SIDE} -r {FPS} -i - "
        f"-c:v libx264 -preset ultrafast -tune zerolatency -f mpegts -flush_packets 1 {url}"
    )
    noise = np.random.default_rng(0)
    with subprocess.Popen(command.split(), stdin=subprocess.PIPE, bufsize=0) as sender:
        assert sender.stdin
        time.sleep(2)  # For it to start.
        began = time.monotonic()
        for number in range(round(seconds * FPS)):
            time.sleep(max(began + number / FPS - time.monotonic(), 0))
            sender.stdin.write(noise.bytes(SIDE * SIDE * 3))
        sender.kill()
    return began


class Lines(io.StringIO):
    def __init__(self) -> None:
        super().__init__()
        self.results: list[dict] = []

    def write(self, text: str) -> int:
        if text.strip():
            self.results.append(json.loads(text) | {"printed": time.monotonic()})
        return len(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("checkpoint")
    parser.add_argument("--window", type=float, default=1, help="in seconds (default: 1)")
    parser.add_argument("--call", type=float, default=2.3, help="a model call (default: 2.3 s)")
    parser.add_argument("--seconds", type=float, default=60, help="of each sender (default: 60)")
    args, rest = parser.parse_known_args()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        url = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
    real, calls, starts, lines = WindowPredictor.predict_views, [], [], Lines()

    def slowed(*arguments: object) -> object:
        began, rows = time.monotonic(), real(*arguments)
        time.sleep(max(began + args.call - time.monotonic(), 0))
        calls.append(time.monotonic() - began)
        return rows

    def camera() -> None:
        try:
            time.sleep(10)  # For the model to load.
            for _ in range(2):
                starts.append(send(url, args.seconds))
                time.sleep(OUTAGE_SECONDS)
        finally:
            os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=camera, daemon=True).start()
    with (
        mock.patch.object(WindowPredictor, "predict_views", slowed),
        contextlib.redirect_stdout(lines),
        contextlib.suppress(SystemExit),
    ):
        cli.main(["predict", args.checkpoint, f"{url}?listen=1", f"--window={args.window}", *rest])
    results = lines.results
    delays = np.array([it["printed"] - starts[0] - it["end"] for it in results])
    print(f"{len(results)} lines, {results[-1]['skipped']} windows skipped")
    print(f"delay: median {np.median(delays):.2f} s, most {delays.max():.2f} s")
    print(f"two windows and the longest call: {2 * args.window + max(calls):.2f} s")
    again = next(it["start"] for it in results if it["start"] > args.seconds + 1)
    print(f"the second sender began at {starts[1] - starts[0]:.2f} s, its windows at {again:.2f} s")


if __name__ == "__main__":
    main()
