"""Decoded audio on a timeline, from which any time range can be read at any sample rate."""

import math
from collections import deque
from typing import NamedTuple

import av
import numpy as np
from av.audio.stream import AudioStream
from av.container import InputContainer
from av.stream import Disposition

from slowvid.utils.errors import DecodeError

# Containers round timestamps, Matroska to the millisecond. A chunk that starts this close to the
# end of the previous chunk continues it.
_JITTER_SECONDS = 0.003


class _Chunk(NamedTuple):
    """Consecutive mono samples, the first of which sounds at `start` seconds."""

    start: float
    sample_rate: int
    samples: np.ndarray

    @property
    def end(self) -> float:
        return self.start + len(self.samples) / self.sample_rate


class AudioBuffer:
    """Holds chunks of mono audio with their times. Wherever there is no chunk, there is silence."""

    def __init__(self) -> None:
        self._chunks: deque[_Chunk] = deque()
        #: When the latest chunk ends, in seconds.
        self.end = -math.inf
        #: The sample rate of the latest chunk, or 0 before the first.
        self.sample_rate = 0

    def add(self, samples: np.ndarray, sample_rate: int, start: float | None) -> None:
        """Add samples x channels of any dtype. A `start` of None continues the latest chunk."""
        if start is None:
            start = self.end if self.sample_rate else 0.0
        elif abs(start - self.end) < _JITTER_SECONDS:
            start = self.end
        chunk = _Chunk(start, sample_rate, _as_mono(samples))
        self._chunks.append(chunk)
        self.end, self.sample_rate = chunk.end, sample_rate

    def add_frame(self, frame: av.AudioFrame, offset: float = 0) -> None:
        """Add a decoded frame at its timestamp plus `offset` seconds."""
        array = frame.to_ndarray()
        samples = array.T if frame.format.is_planar else array.reshape(frame.samples, -1)
        self.add(samples, frame.sample_rate, None if frame.time is None else frame.time + offset)

    def drop_before(self, seconds: float) -> None:
        """Free the chunks that end before this time."""
        while self._chunks and self._chunks[0].end < seconds:
            self._chunks.popleft()

    def overlaps(self, start: float, end: float) -> bool:
        """Tell whether any chunk lies in this time range."""
        return any(chunk.start < end and chunk.end > start for chunk in self._chunks)

    def later_by(self, seconds: float) -> "AudioBuffer":
        """Return a buffer of the same samples, with `seconds` added to all times."""
        shifted = AudioBuffer()
        shifted._chunks.extend(
            chunk._replace(start=chunk.start + seconds) for chunk in self._chunks
        )
        shifted.end, shifted.sample_rate = self.end + seconds, self.sample_rate
        return shifted

    def read(self, start: float, end: float, sample_rate: int) -> np.ndarray:
        """Return the float32 samples from `start` up to `end` seconds."""
        result = np.zeros(max(round((end - start) * sample_rate), 0), np.float32)
        chunks = [chunk for chunk in self._chunks if chunk.start < end and chunk.end > start]
        # A broadcast may change its sample rate at any time.
        for stored_rate in sorted({chunk.sample_rate for chunk in chunks}):
            stored = np.zeros(max(round((end - start) * stored_rate), 1), np.float32)
            for chunk in chunks:
                if chunk.sample_rate == stored_rate:
                    paste_samples(chunk.samples, stored, (chunk.start - start) * stored_rate)
            resampled = _resample(stored, stored_rate, sample_rate)[: len(result)]
            result[: len(resampled)] += resampled
        return result


def paste_samples(samples: np.ndarray, target: np.ndarray, position: float) -> None:
    """Copy `samples` into `target` at the nearest index, and leave out what does not fit."""
    # With the margin, consecutive chunks that all start on a half round the same way.
    first = math.floor(position + 0.501)
    part = samples[max(-first, 0) : max(len(target) - first, 0)]
    target[max(first, 0) : max(first, 0) + len(part)] = part


def audio_stream(name: str, container: InputContainer) -> AudioStream | None:
    """Return the first audio stream that plays by default, or None if there is no audio."""
    streams = container.streams.audio
    if not streams:
        return None
    defaults = [stream for stream in streams if stream.disposition & Disposition.default]
    stream = (defaults or streams)[0]
    if stream.codec_context is None:
        raise DecodeError(f"{name}: FFmpeg has no decoder for its audio.")
    return stream


def _as_mono(samples: np.ndarray) -> np.ndarray:
    """Average samples x channels into float32, in which full scale is from -1 to 1."""
    mono = samples.mean(axis=1, dtype=np.float32)
    if samples.dtype.kind == "f":
        return mono
    full_scale = np.float32(2 ** (8 * samples.dtype.itemsize - 1))
    return mono / full_scale - (samples.dtype.kind == "u")


def _resample(samples: np.ndarray, from_rate: int, to_rate: int) -> np.ndarray:
    if from_rate == to_rate:
        return samples
    frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
    frame.sample_rate = from_rate
    resampler = av.AudioResampler("flt", "mono", to_rate)
    frames = resampler.resample(frame) + resampler.resample(None)
    return np.concatenate([samples[:0], *(resampled.to_ndarray()[0] for resampled in frames)])
