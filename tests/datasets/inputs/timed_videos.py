"""Real files whose frames show their number, and whose sound tells its time by its pitch."""

from fractions import Fraction

import av
import numpy as np

from slowvid.datasets import ClipPipeline
from tests.datasets.videos import numbered_frames, numbers_of
from tests.support import make_config

FPS = 25
STEADY = np.arange(7 * FPS) / FPS
#: In seconds. It has a pause of over a second, and parts at 10, 25 and 50 frames a second.
VARIABLE = np.r_[0:1:0.04, 2.2:4:0.1, 4:7:0.02].round(3)
_FIRST_HERTZ, _HERTZ_PER_SECOND = 300, 200
#: A waveform of 0.8 s for 5 frames, which keep their whole width.
CLIP_OPTIONS = (
    *("INPUTS.EXTRA", ["audio"], "INPUTS.AUDIO.FORM", "waveform", "INPUTS.AUDIO.SAMPLE_RATE", 8000),
    *("DATA.NUM_FRAMES", 5, "DATA.SAMPLING_RATE", 4, "DATA.TARGET_FPS", FPS),
    *("DATA.TRAIN_JITTER_SCALES", [36, 36], "DATA.TRAIN_CROP_SIZE", 36, "DATA.TEST_CROP_SIZE", 36),
    *("DATA.KEEP_ASPECT", False, "DATA.RANDOM_FLIP", False, "DATA.USE_OFFSET_SAMPLING", True),
    *("TEST.NUM_ENSEMBLE_VIEWS", 4, "TEST.NUM_SPATIAL_CROPS", 1),
)


def config_and_pipeline(*overrides, split="test"):
    cfg = make_config(*CLIP_OPTIONS, *overrides)
    return cfg, ClipPipeline.from_config(cfg, split)


def chirp(times):
    return 0.5 * np.sin(2 * np.pi * (_FIRST_HERTZ + _HERTZ_PER_SECOND * times / 2) * times)


def write_timed(
    path,
    codec="aac",
    rate=44100,
    layout="stereo",
    times=STEADY,
    audio_start=0.0,
    clock=0.0,
    video_codec="libx264",
    numbers=slice(None),
    muxer=None,
):
    """Write the frames `numbers` at their `times`, with the chirp from `audio_start` to the end.

    The file's timestamps are `clock` seconds later than those times.
    """
    frames, times = numbered_frames(len(times))[numbers], times[numbers]
    time_base = Fraction(1, FPS if path.suffix in (".avi", ".mpg") else 1000)
    with av.open(str(path), "w", container_options=muxer) as container:
        options = {"g": "25", "preset": "veryfast"} if video_codec == "libx264" else {"bf": "2"}
        video = container.add_stream(video_codec, FPS, options, width=48, height=32)
        video.codec_context.time_base, video.codec_context.thread_count = time_base, 1
        options = {"aac_coder": "fast"} if codec == "aac" else {}
        audio = container.add_stream(codec, rate, options, layout=layout)
        sample_times = np.arange(round(audio_start * rate), round((times[-1] + 0.04) * rate))
        samples = np.repeat(chirp(sample_times / rate), audio.channels).astype(np.float32)
        sound = av.AudioFrame.from_ndarray(samples[None], "flt", layout)
        sound.sample_rate, sound.pts = rate, int(sample_times[0] + round(clock * rate))
        sound.time_base = Fraction(1, rate)
        packets = []
        if codec.startswith("pcm"):  # This encoder would put all samples into one packet.
            pieces = av.AudioResampler("s16", layout, rate, frame_size=2048)
            for piece in pieces.resample(sound) + pieces.resample(None):
                packets += audio.encode(piece)
        else:
            packets += audio.encode(sound)
        packets += audio.encode()
        for pixels, time in zip(frames, times, strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = round((time + clock) / time_base), time_base
            packets += video.encode(frame)
        packets += video.encode()
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path


def time_heard(samples, rate=8000):
    """Return the time at which the chirp has the pitch of these samples."""
    spectrum = np.abs(np.fft.rfft(samples * np.hanning(len(samples)), 1 << 15))
    return (spectrum.argmax() * rate / (1 << 15) - _FIRST_HERTZ) / _HERTZ_PER_SECOND


def assert_in_sync(views, waveforms, times=STEADY, audio_start=0.0, tolerance=0.01, fps=None):
    """At each frame's place in its clip, the sound must be from while that frame was on screen."""
    checked = 0
    for numbers, waveform in zip(numbers_of(views), np.asarray(waveforms)[..., 0], strict=True):
        # The last frame starts one frame of the mean rate `fps` before the clip's end.
        fps = fps or (len(times) - 1) / times[-1]
        places = np.linspace(0, len(waveform) - 8000 / fps, len(numbers)).round().astype(int)
        for number, place in zip(numbers, places, strict=True):
            samples = waveform[place : place + 160]
            onset, end = np.append(times, times[-1] + 0.04)[number : number + 2]
            if end < audio_start - 0.1:
                assert np.abs(samples).max() < 1e-3
            elif onset > audio_start + 0.05 and number < len(times) - 1:
                heard = time_heard(samples) - len(samples) / 2 / 8000
                assert onset - tolerance <= heard <= end + tolerance, (number, onset, heard)
                checked += 1
    return checked
