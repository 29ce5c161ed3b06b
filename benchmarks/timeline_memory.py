"""Time and peak memory of `slowvid predict --window` over 6 minutes of video, and over 60.

Each is one video's packets, repeated. A run on two seconds tells what starting costs. Any further
arguments, such as --events, go to `slowvid predict`.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile

import av


def repeat(source: str, target: str, seconds: int) -> None:
    with av.open(source) as old, av.open(target, "w") as new:
        video = old.streams.video[0]
        stream = new.add_stream_from_template(video)
        packets = [(bytes(p), p.pts, p.dts, p.is_keyframe) for p in old.demux(video) if p.size]
        lap = round(len(packets) / video.average_rate / video.time_base)
        for start in itertools.takewhile(
            lambda t: t * video.time_base < seconds, itertools.count(0, lap)
        ):
            for data, pts, dts, is_key in packets:
                packet = av.Packet(data)
                packet.pts, packet.dts, packet.is_keyframe = pts + start, dts + start, is_key
                packet.stream, packet.time_base = stream, video.time_base
                new.mux(packet)


def cost(words: list[str]) -> tuple[float, float]:
    """Return the CPU seconds of all its processes, and the peak MiB of the largest."""
    command = [sys.executable, "-m", "slowvid", "predict", *words]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("slowvid predict failed.")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("checkpoint")
    parser.add_argument("video", help="a short video")
    parser.add_argument("--container", default="mp4", help="default: mp4")
    args, rest = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        video, times = os.path.join(folder, f"a.{args.container}"), []
        for seconds in (2, 360, 3600):
            repeat(args.video, video, seconds)
            table = os.path.join(folder, f"{seconds}.csv")
            time, peak = cost([args.checkpoint, video, "--out", table, "--window", "2", *rest])
            with open(table) as file:
                rows = sum(1 for _ in file) - 1
            times.append(time)
            print(f"{seconds:4} s of video: {rows} rows in {time:.1f} CPU s, peak {peak:.1f} MiB")
    start, short, long = times
    print(f"Starting aside, ten times the video takes {(long - start) / (short - start):.1f}x.")


if __name__ == "__main__":
    main()
