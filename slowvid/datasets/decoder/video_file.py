"""Reading a video file: by seeking to key frames where that is exact, or else from its start."""

import functools
import itertools
from collections.abc import Callable, Iterator

import av
import numpy as np
import torch

from slowvid.datasets.decoder.audio import AudioBuffer
from slowvid.datasets.decoder.audio_track import AudioTrack, has_audio_stream
from slowvid.datasets.decoder.container import open_source
from slowvid.datasets.decoder.conversion import FrameConverter
from slowvid.datasets.decoder.frame_rate import at_steady_rate, measure_timing, timing_of_frames
from slowvid.datasets.decoder.geometry import Geometry
from slowvid.datasets.decoder.index_cache import INDEX_CACHE, VideoIndex, file_version
from slowvid.datasets.decoder.packet_table import scan_header, scan_packets
from slowvid.datasets.decoder.restarts import RestartRecorder, decode_from_restarts
from slowvid.datasets.decoder.selective import decode_selected
from slowvid.datasets.decoder.sequential import decode_in_order
from slowvid.datasets.decoder.video import PlaybackFrame, Timing, Video
from slowvid.utils.errors import DecodeError
from slowvid.utils.stores.ranges import StoredObject

# Decoding and converting evict each other from the processor's caches, so they alternate in groups
# of this many frames.
_CONVERTED_TOGETHER = 8


class VideoFile(Video):
    """A `Video` that decodes a local file, or a file in object storage, with FFmpeg."""

    def __init__(
        self, file: str | StoredObject, short_side: int = 0, as_stored: bool = False
    ) -> None:
        super().__init__(file if isinstance(file, str) else file.path, short_side, as_stored)
        self._file = file

    @property
    def sequential(self) -> bool:
        return self.index.table is None

    @property
    def has_audio(self) -> bool:
        return has_audio_stream(self._file)

    def decode_audio(self, start: float, end: float) -> AudioBuffer:
        return self._audio_track.decode(start, end)

    @functools.cached_property
    def _audio_track(self) -> AudioTrack:
        return AudioTrack(self._file, self.index.table)

    def timing(self, on_frame: Callable[[], None] = lambda: None) -> Timing:
        timing = self.index.timing
        if timing is None:
            with open_source(self._file) as source:
                timestamps, recorder = [], RestartRecorder(source)
                for frame in decode_in_order(source, recorder.see_packet):
                    timestamps.append((frame.pts, frame.dts))
                    recorder.see_frame(frame)
                    on_frame()
                timing = timing_of_frames(source, timestamps)
            self.index = VideoIndex(None, timing, recorder.restarts())
            self._cache_index(self.index)
        return timing

    def __iter__(self) -> Iterator[torch.Tensor]:
        convert = self._converter()
        with open_source(self._file) as source:
            for frame in decode_in_order(source):
                yield torch.from_numpy(convert(frame).copy())

    def stored_frames(self, part: range | None = None) -> Iterator[av.VideoFrame]:
        first, stop = (0, None) if part is None else (part.start, part.stop)
        if part:
            for frame in self._from_key_frames(list(part)):
                yield frame
                first += 1
        # Whatever seeking did not deliver is decoded from the start of the file.
        if first != stop:
            with open_source(self._file) as source:
                yield from itertools.islice(decode_in_order(source), first, stop)

    def play(self, target_fps: float) -> Iterator[PlaybackFrame]:
        with open_source(self._file) as source:
            convert = self._converter()
            shown = None
            for fps, frame in at_steady_rate(decode_in_order(source), source, target_fps):
                if frame is not shown:  # A frame that stays on screen is yielded as one object.
                    convert.geometry = convert.geometry or Geometry.of(frame)
                    shown, played = frame, PlaybackFrame(fps, functools.partial(convert, frame))
                yield played

    def pick(self, indices: list[int]) -> Iterator[np.ndarray]:
        num_yielded = 0
        seek_data = self.index.table or self.index.restarts
        if seek_data:
            for pixels in self._pick_selectively(seek_data.geometry, indices):
                yield pixels
                num_yielded += 1
        # Whatever seeking did not deliver is decoded from the start of the file.
        if num_yielded < len(indices):
            yield from self._pick_in_order(indices[num_yielded:])

    @functools.cached_property
    def index(self) -> VideoIndex:
        """The file's index, from the cache or else from a scan of its packets."""
        index = INDEX_CACHE.get(self._version)
        if index is None:
            table = None if isinstance(self._file, str) else scan_header(self._file)
            with open_source(self._file) as source:
                table = table or scan_packets(source)
                if table is None:
                    index = VideoIndex(table=None, timing=None)
                else:
                    timestamps = table.timestamps[table.frame_packets].tolist()
                    index = VideoIndex(table, measure_timing(source, timestamps))
            self._cache_index(index)
        return index

    def _converter(self, geometry: Geometry | None = None) -> FrameConverter:
        return FrameConverter(self.short_side, geometry, self.as_stored)

    def _cache_index(self, index: VideoIndex) -> None:
        """Cache an index, unless the file changed while it was being scanned."""
        if self._current_version() == self._version:
            INDEX_CACHE.put(self._version, index)

    @functools.cached_property
    def _version(self) -> object:
        return self._current_version()

    def _current_version(self) -> object:
        if isinstance(self._file, StoredObject):
            return self._file.version
        try:
            return file_version(self.path)
        except (OSError, ValueError) as error:
            raise DecodeError(f"{self.path}: {getattr(error, 'strerror', error)}.") from None

    def _from_key_frames(self, indices: list[int]) -> Iterator[av.VideoFrame]:
        """Seek to the frames at ascending, distinct `indices`. Stops early if a seek is inexact."""
        table, _, restarts = self.index
        if table is not None:
            with open_source(self._file, indexed=True) as source:
                yield from decode_selected(source, table, indices)
        elif restarts is not None:
            with open_source(self._file) as source:
                yield from decode_from_restarts(source, restarts, indices)

    def _pick_selectively(self, geometry: Geometry, indices: list[int]) -> Iterator[np.ndarray]:
        """Do the work of `pick` by seeking. This may yield fewer frames than were asked for."""
        last = self.timing().num_frames - 1
        distinct, counts = np.unique([min(index, last) for index in indices], return_counts=True)
        convert = self._converter(geometry)
        counted = zip(self._from_key_frames(distinct.tolist()), counts.tolist(), strict=False)
        try:
            while group := list(itertools.islice(counted, _CONVERTED_TOGETHER)):
                for frame, count in group:
                    yield from [convert(frame)] * count
        except av.FFmpegError as error:
            raise DecodeError(f"{self.path}: {error.strerror}.") from None

    def _pick_in_order(self, indices: list[int]) -> Iterator[np.ndarray]:
        """Do the work of `pick` by decoding from the start of the file."""
        num_yielded = 0
        with open_source(self._file) as source:
            for number, frame in enumerate(decode_in_order(source)):
                if number == 0:
                    convert = self._converter(Geometry.of(frame))
                if number == indices[num_yielded]:
                    yield convert(frame)
                    num_yielded += 1
                    if num_yielded == len(indices):
                        return
            # The remaining indices are past the end, and get the last frame.
            yield from [convert(frame)] * (len(indices) - num_yielded)
