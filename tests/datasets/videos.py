"""Small video files for tests, and the plain decode that the product is compared with."""

import contextlib
import os
from fractions import Fraction

import av
import numpy as np

from slowvid.datasets.writing import X264_REPEATABLE

_QUIET = {
    "libx264": {"x264-params": X264_REPEATABLE},
    "libx265": {"x265-params": "log-level=none:pools=none:frame-threads=1", "preset": "ultrafast"},
    "libvpx-vp9": {"cpu-used": "8"},
    "libsvtav1": {"preset": "12", "svtav1-params": "lp=1"},
}


def moving_frames(count, height=48, width=64, seed=0):
    """A drifting texture under a flickering patch, so that no two frames are alike."""
    rng = np.random.default_rng(seed)
    coarse = rng.integers(0, 256, (height // 8 + 1, width // 8 + 1, 3), dtype=np.uint8)
    texture = coarse.repeat(8, 0).repeat(8, 1)[:height, :width]
    frames = np.stack([np.roll(texture, (time // 2, time), (0, 1)) for time in range(count)])
    frames[:, :8, :8] = rng.integers(0, 256, (count, 1, 1, 3))
    return frames


def numbered_frames(count, height=32, width=48):
    """Each frame spells its number in nine black or white stripes."""
    bits = (np.arange(count)[:, None] >> np.arange(9)) & 1
    rows = (255 * bits[:, np.arange(width) * 9 // width]).astype(np.uint8)
    return np.ascontiguousarray(np.broadcast_to(rows[:, None, :, None], (count, height, width, 3)))


def numbers_of(clip):
    """Read the numbers of ... x H x W x 3 frames that keep their whole width."""
    clip = np.asarray(clip)
    columns = ((np.arange(9) + 0.5) * clip.shape[-2] / 9).astype(int)
    return ((clip[..., 0, columns, 1] > 127) @ (1 << np.arange(9))).tolist()


@contextlib.contextmanager
def _same_scheduling():
    """As root, SVT-AV1 leaves its caller at real-time priority, which starves other tests."""
    policy, priority = os.sched_getscheduler(0), os.sched_getparam(0)
    try:
        yield
    finally:
        if os.sched_getscheduler(0) != policy:
            os.sched_setscheduler(0, policy, priority)


@_same_scheduling()
def write_video(
    path,
    frames,
    codec="libx264",
    options=None,
    *,
    fps=30,
    pix_fmt="yuv420p",
    times=None,
    muxer=None,
    prepare=None,
    colours=None,
):
    """`times` are in milliseconds, `prepare` may change the stream, `colours` go to `reformat`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    time_base = 1 / Fraction(fps) if times is None else Fraction(1, 1000)
    settings = dict(_QUIET.get(codec, {}))
    for key, value in (options or {}).items():
        settings[key] = f"{settings[key]}:{value}" if key in settings else value
    with av.open(f"file:{path}", "w", container_options=muxer) as container:
        stream = container.add_stream(codec, fps, settings)
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt = pix_fmt
        stream.codec_context.time_base = time_base
        stream.codec_context.thread_count = 1
        if prepare:
            prepare(stream)
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame = frame.reformat(format=pix_fmt, threads=1, **(colours or {}))
            frame.pts, frame.time_base = number if times is None else times[number], time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def remux(source, target, change=lambda packets: packets):
    """Copy the packets that `change` returns into another container."""
    with av.open(str(source)) as old, av.open(str(target), "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for packet in change([packet for packet in old.demux(video=0) if packet.size]):
            packet.stream = stream
            new.mux(packet)
    return target


def plain_decode(path):
    """Every frame by the shortest use of PyAV: N x H x W x 3."""
    with av.open(f"file:{path}", metadata_errors="ignore") as container:
        container.streams.video[0].codec_context.thread_count = 1
        return np.stack(
            [
                np.rot90(frame.to_ndarray(format="rgb24", threads=1), frame.rotation // 90)
                for frame in container.decode(video=0)
            ]
        )


def psnr(a, b):
    error = np.square(np.asarray(a, float) - np.asarray(b, float)).mean()
    return 10 * np.log10(255**2 / max(error, 1e-9))


def write_with_sound(path, codec, start=0):
    """One second, of which both streams begin at `start`."""
    with av.open(str(path), "w") as container:
        video = container.add_stream("mpeg4", 10, width=16, height=16)
        audio = container.add_stream(codec, 8000, layout="mono")
        for number, pixels in enumerate(moving_frames(10, 16, 16), 10 * start):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = number
            container.mux(video.encode(frame))
        tone = (8000 * np.sin(np.arange(8000) / 3)).astype(np.int16)
        sound = av.AudioFrame.from_ndarray(tone[None], "s16", "mono")
        sound.sample_rate, sound.pts = 8000, 8000 * start
        container.mux([*video.encode(), *audio.encode(sound), *audio.encode()])
    return path


def sound_packets(path):
    with av.open(str(path)) as container:
        packets = container.demux(audio=0) if container.streams.audio else []
        return [(float(p.pts * p.time_base), bytes(p)) for p in packets if p.size]
