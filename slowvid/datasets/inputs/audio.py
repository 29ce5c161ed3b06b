"""The extra input `audio`: the video's own sound, as a log-mel spectrogram or a waveform."""

import functools

import numpy as np
from torch import nn

from slowvid.config import CfgNode
from slowvid.datasets.inputs.base import INPUT_REGISTRY, ExtraInput
from slowvid.datasets.inputs.clip import Clip
from slowvid.utils.errors import UserError

_WINDOW_SECONDS = 0.025
_LONGEST_HOP_SECONDS = 0.01
# The power that silence is given, 80 dB below full scale.
_POWER_FLOOR = 1e-8


@INPUT_REGISTRY.register()
class Audio(ExtraInput):
    """The audio from the start of a clip to its end, mixed to one channel.

    A log-mel spectrogram is `INPUTS.AUDIO.STEPS` x `MEL_BANDS`, and its steps divide the clip
    evenly. A waveform is samples x 1, from -1 to 1.

    Args:
        cfg: The run's config.
    """

    needs_audio = True
    is_optional = True

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__(cfg)
        options, data = cfg.INPUTS.AUDIO, cfg.DATA
        self.sample_rate = options.SAMPLE_RATE
        self.is_waveform = options.FORM == "waveform"
        self.shape = (options.STEPS, options.MEL_BANDS)
        if self.is_waveform:
            if not data.SAMPLING_RATE:
                raise UserError(
                    "At a DATA.SAMPLING_RATE of 0 a clip is as long as its video, but a waveform "
                    "needs a fixed length. Set a sampling rate, or INPUTS.AUDIO.FORM log_mel."
                )
            seconds = data.NUM_FRAMES * data.SAMPLING_RATE / data.TARGET_FPS
            self.shape = (round(seconds * self.sample_rate), 1)

    def read(self, clip: Clip) -> np.ndarray:
        """Return the clip's spectrogram or waveform."""
        if not self.is_waveform:
            return log_mel(clip.audio(self.sample_rate), self.sample_rate, *self.shape)
        # If an augmentation changes the speed of the frames, the audio changes with them.
        num_samples = self.shape[0]
        samples = clip.audio(round(num_samples / (clip.end - clip.start)))[:num_samples]
        return np.pad(samples, (0, num_samples - len(samples)))[:, None]

    def build_encoder(self, width: int) -> nn.Module | None:
        """Return a learned filter bank with convolutions for a waveform, or else None."""
        if not self.is_waveform:
            return None
        hop = round(_LONGEST_HOP_SECONDS * self.sample_rate)
        return nn.Sequential(
            nn.Flatten(),
            nn.Unflatten(1, (1, -1)),
            nn.Conv1d(1, width, 2 * hop + 1, stride=hop // 4, padding=hop),
            nn.ReLU(),
            nn.AvgPool1d(4, ceil_mode=True),
            nn.Conv1d(width, width, 5, stride=2, padding=2),
            nn.ReLU(),
            nn.Conv1d(width, width, 5, stride=2, padding=2),
            nn.ReLU(),
            nn.AdaptiveAvgPool1d(1),
            nn.Flatten(),
        )


def log_mel(samples: np.ndarray, sample_rate: int, steps: int, bands: int) -> np.ndarray:
    """Return the natural logarithm of the mel power in equal parts of the audio, steps x bands.

    Each step is the mean over Hann windows of 25 ms that are centred within its part, at most
    10 ms apart. So a long clip has the same frequencies as a short one, and no sound is skipped.
    """
    window_length = round(_WINDOW_SECONDS * sample_rate)
    window = np.hanning(window_length + 1)[:-1].astype(np.float32)
    fft_size = 1 << (window_length - 1).bit_length()
    # With the margin, a step of exactly 10 ms has one window despite rounding.
    per_step = int(len(samples) / steps / (_LONGEST_HOP_SECONDS * sample_rate) + 0.99) or 1
    num_windows = steps * per_step
    centres = ((np.arange(num_windows) + 0.5) * len(samples) / num_windows).astype(np.int64)
    padded = np.pad(samples, (window_length // 2, window_length))
    all_windows = np.lib.stride_tricks.sliding_window_view(padded, window_length)
    powers = []
    # A few thousand windows at a time, so that a clip of an hour fits in memory.
    for some_steps in np.array_split(centres.reshape(steps, per_step), num_windows // 4096 + 1):
        spectrum = np.fft.rfft(all_windows[some_steps] * window, fft_size) / window.sum()
        powers.append((spectrum.real**2 + spectrum.imag**2).mean(1))
    filters = _mel_filters(sample_rate, fft_size, bands)
    # A matrix product would start BLAS threads in every loader worker.
    return np.log(np.einsum("sf,fb->sb", np.concatenate(powers), filters) + _POWER_FLOOR)


@functools.cache
def _mel_filters(sample_rate: int, fft_size: int, bands: int) -> np.ndarray:
    """Return triangles that are evenly spaced on HTK's mel scale, as frequencies x bands."""
    frequencies = np.fft.rfftfreq(fft_size, 1 / sample_rate)
    mels = np.linspace(0, 2595 * np.log10(1 + frequencies[-1] / 700), bands + 2)
    edges = 700 * (10 ** (mels / 2595) - 1)
    triangles = [np.interp(frequencies, edges[band : band + 3], [0, 1, 0]) for band in range(bands)]
    return np.stack(triangles, axis=1).astype(np.float32)
