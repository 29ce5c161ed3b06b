"""The part of an export's script that reads slowvid's built-in extra inputs."""

import functools
import json
import sys
from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from slowvid.datasets.decoder.audio import AudioBuffer
from slowvid.datasets.decoder.audio_track import AudioTrack, has_audio_stream
from slowvid.datasets.decoder.container import open_source
from slowvid.datasets.decoder.frame_rate import timing_of_frames
from slowvid.datasets.decoder.sequential import decode_in_order
from slowvid.datasets.decoder.video import PlaybackFrame, Timing
from slowvid.datasets.inputs.arrays import Flow, Pose, Sensors
from slowvid.datasets.inputs.audio import Audio
from slowvid.datasets.inputs.motion import Motion
from slowvid.datasets.inputs.reader import InputReader
from slowvid.datasets.inputs.sources import FileSource
from slowvid.datasets.sampling.view_rule import ViewBoxes, ViewRule
from slowvid.datasets.sampling.windows import FrameReader, WindowViews
from slowvid.inference.standalone.picking import frame_converter, pick_frames

#: The inputs that a script can read, by name.
SCRIPT_INPUTS = {"motion": Motion, "audio": Audio, "pose": Pose, "flow": Flow, "sensors": Sensors}


class ScriptInputs:
    """Reads the extra inputs that an export's metadata lists, for the views of `rule`."""

    def __init__(self, metadata: dict[str, Any], rule: ViewRule) -> None:
        options = json.dumps(metadata.get("extra_input_options"))
        cfg = json.loads(options, object_hook=lambda section: SimpleNamespace(**section))
        names = [name for name in metadata.get("extra_inputs", ()) if name in SCRIPT_INPUTS]
        self._reader = InputReader({name: SCRIPT_INPUTS[name](cfg) for name in names})
        self._metadata = metadata
        self._rule = rule

    def of_whole_video(
        self, path: str, views: np.ndarray, view_boxes: ViewBoxes
    ) -> dict[str, np.ndarray]:
        """Return each input, with a row for each of the video's `views`."""
        return self._reader.of_video(
            self._open(path), self._rule, lambda: views, view_boxes=view_boxes
        )

    def windows_of(
        self,
        path: str,
        played_frames: Iterable[PlaybackFrame],
        window: float,
        stride: float,
        read_again: FrameReader,
    ) -> Iterator[WindowViews]:
        """Cut the playing video into windows, with their inputs."""
        source = FileSource(self._open(path))
        return self._reader.windows_of(
            played_frames, source, self._rule, window, stride, read_again
        )

    def _open(self, path: str) -> Any:
        video = _PlainVideo(path, self._metadata)
        if self._reader.needs_audio and not video.has_audio:
            print(f"warning: {path} has no audio, and is marked as such.", file=sys.stderr)
        return video


class _PlainVideo:
    """What the inputs need of slowvid's `Video`, for a local file."""

    def __init__(self, path: str, metadata: dict[str, Any]) -> None:
        self.path, self._metadata = path, metadata
        self.has_audio = has_audio_stream(path)
        self._audio_track = AudioTrack(path)
        with open_source(path) as source:
            self.frame_size = frame_converter(metadata)(next(decode_in_order(source))).shape[:2]

    def decode_audio(self, start: float, end: float) -> AudioBuffer:
        return self._audio_track.decode(start, end)

    def pick(self, indices: list[int]) -> Iterator[np.ndarray]:
        return pick_frames(self.path, indices, self._metadata)

    def place_in_whole(self) -> tuple["_PlainVideo", int, float]:
        return self, 0, 0.0

    def timing(self) -> Timing:
        return self._counted_timing

    @functools.cached_property
    def _counted_timing(self) -> Timing:
        with open_source(self.path) as source:
            timestamps = [(frame.pts, frame.dts) for frame in decode_in_order(source)]
            return timing_of_frames(source, timestamps)
