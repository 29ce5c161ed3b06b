"""Compare the decoder's CPU time with that of another checkout of slowvid.

Both decoders are loaded into this process and take turns, so the load of the machine is the same.
"""

import argparse
import importlib
import os
import statistics
import sys
import time


def load_decoder(checkout: str):
    """Import a checkout's decoder, in place of any slowvid that was imported before."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "slowvid"]:
        del sys.modules[name]
    sys.path.insert(0, checkout)
    decoder = importlib.import_module("slowvid.datasets.decoder")
    assert decoder.__file__.startswith(checkout), decoder.__file__
    return decoder


def read_new_file(decoder, path: str) -> None:
    decoder.index_cache.INDEX_CACHE.clear()
    read_known_file(decoder, path)


def read_known_file(decoder, path: str) -> None:
    video = decoder.open_video(path, short_side=256)
    start = max(video.timing().num_frames - 64, 0) // 2
    video.read(range(start, start + 64, 8))


def play(decoder, path: str) -> None:
    for number, played in enumerate(decoder.open_video(path, short_side=256).play(30)):
        if number % 8 == 0:
            played.pixels()


WORK = {"a clip of a new file": read_new_file, "a clip": read_known_file, "all windows": play}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", help="the folder of the other checkout")
    parser.add_argument("videos", nargs="+")
    parser.add_argument("--rounds", type=int, default=30)
    args = parser.parse_args()
    here = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    decoders = [
        ("other", load_decoder(os.path.abspath(args.checkout))),
        ("this", load_decoder(here)),
    ]
    for path in args.videos:
        for work_name, work in WORK.items():
            ratios = []
            for _ in range(args.rounds):
                decoders.reverse()
                seconds = {}
                for name, decoder in decoders:
                    began = time.process_time()
                    work(decoder, path)
                    seconds[name] = time.process_time() - began
                ratios.append(seconds["this"] / seconds["other"])
            print(f"{path}, {work_name}: {statistics.median(ratios) - 1:+.1%} (median)")


if __name__ == "__main__":
    main()
