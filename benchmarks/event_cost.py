"""What finding events costs beside the network, as a multiple of merely decoding the video.

python benchmarks/event_cost.py MODEL VIDEO [KEY VALUE ...]

MODEL is a run's folder, or a published model with overrides that give it classes. The times are
CPU seconds. The network is left out: this times the reader that `predict --events` decodes with.
"""

import sys
import time

import av

from slowvid.runtime.reader import Spacing, VideoReader
from slowvid.runtime.still_windows import without_repeats
from slowvid.tasks.loaded_model import load_trained


def cpu_seconds(items):
    start = time.process_time()
    for _ in items:
        pass
    return time.process_time() - start


def decoded_frames(video):
    with av.open(video) as file:
        file.streams.video[0].thread_count = 1
        yield from file.decode(video=0)


def main(model, video, *overrides):
    trained = load_trained(model, overrides=overrides)
    reader = VideoReader(trained.cfg, trained.pipeline)
    decoding = reading = 0
    for _ in range(2):
        decoding += cpu_seconds(decoded_frames(video))
        reading += cpu_seconds(without_repeats(reader.read(video, Spacing()), tolerance=0))
    print(f"decoding {decoding / 2:.2f} s, windows {reading / 2:.2f} s: {reading / decoding:.2f}x")


if __name__ == "__main__":
    main(*sys.argv[1:])
