"""A video file, read from key frames where that is exact and from its start elsewhere."""

import functools
import itertools
from collections.abc import Callable, Iterator

import av
import numpy as np
import torch

from slowvid.datasets.decoder.container import open_source
from slowvid.datasets.decoder.frame_rate import at_steady_rate, measure_timing, timing_of_frames
from slowvid.datasets.decoder.index_cache import INDEX_CACHE, Index, file_version
from slowvid.datasets.decoder.packet_table import scan_header, scan_packets
from slowvid.datasets.decoder.pictures import FrameConverter, Geometry
from slowvid.datasets.decoder.restarts import RestartRecorder, decode_from_restarts
from slowvid.datasets.decoder.selective import decode_selected
from slowvid.datasets.decoder.sequential import decode_in_order
from slowvid.datasets.decoder.video import Tick, Timing, Video
from slowvid.utils.errors import DecodeError
from slowvid.utils.stores.ranges import StoredObject

# Decoding and converting evict each other from the processor's caches, so they take long turns.
_CONVERTED_TOGETHER = 8


class VideoFile(Video):
    def __init__(self, file: str | StoredObject, short_side: int = 0) -> None:
        super().__init__(file if isinstance(file, str) else file.path, short_side)
        self._file = file

    @property
    def sequential(self) -> bool:
        return self.index.table is None

    def timing(self, on_frame: Callable[[], None] = lambda: None) -> Timing:
        timing = self.index.timing
        if timing is None:
            with open_source(self._file) as source:
                stamps, recorder = [], RestartRecorder(source)
                for frame in decode_in_order(source, recorder.see_packet):
                    stamps.append((frame.pts, frame.dts))
                    recorder.see_frame(frame)
                    on_frame()
                timing = timing_of_frames(source, stamps)
            self.index = Index(None, timing, recorder.restarts())
            self._remember(self.index)
        return timing

    def __iter__(self) -> Iterator[torch.Tensor]:
        convert = FrameConverter(self.short_side)
        with open_source(self._file) as source:
            for frame in decode_in_order(source):
                yield torch.from_numpy(convert(frame).copy())

    def stored_frames(self, part: range | None = None) -> Iterator[av.VideoFrame]:
        first, stop = (0, None) if part is None else (part.start, part.stop)
        for frame in self._from_key_frames(list(part)) if part else ():
            yield frame
            first += 1
        if first != stop:
            with open_source(self._file) as source:
                yield from itertools.islice(decode_in_order(source), first, stop)

    def play(self, target_fps: float) -> Iterator[Tick]:
        with open_source(self._file) as source:
            convert = FrameConverter(self.short_side)
            for fps, frame in at_steady_rate(decode_in_order(source), source, target_fps):
                convert.geometry = convert.geometry or Geometry.of(frame)
                yield Tick(fps, functools.partial(convert, frame))

    def pick(self, indices: list[int]) -> Iterator[np.ndarray]:
        done = 0
        if known := self.index.table or self.index.restarts:
            for pixels in self._pick_selectively(known.geometry, indices):
                yield pixels
                done += 1
        if done < len(indices):
            yield from self._pick_in_order(indices[done:])

    @functools.cached_property
    def index(self) -> Index:
        index = INDEX_CACHE.get(self._version)
        if index is None:
            table = None if isinstance(self._file, str) else scan_header(self._file)
            with open_source(self._file) as source:
                index = Index(None, None)
                if (table := table or scan_packets(source)) is not None:
                    timestamps = table.timestamps[table.frame_packets].tolist()
                    index = Index(table, measure_timing(source, timestamps))
            self._remember(index)
        return index

    def _remember(self, index: Index) -> None:
        """If the file changed while it was scanned, the index may be that of either version."""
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
        """Yield the frames at ascending, distinct `indices`, for as long as that is exact."""
        table, _, restarts = self.index
        if table is not None:
            with open_source(self._file, indexed=True) as source:
                yield from decode_selected(source, table, indices)
        elif restarts is not None:
            with open_source(self._file) as source:
                yield from decode_from_restarts(source, restarts, indices)

    def _pick_selectively(self, geometry: Geometry, indices: list[int]) -> Iterator[np.ndarray]:
        last = self.timing().num_frames - 1
        distinct, counts = np.unique([min(index, last) for index in indices], return_counts=True)
        convert = FrameConverter(self.short_side, geometry)
        counted = zip(self._from_key_frames(distinct.tolist()), counts.tolist(), strict=False)
        try:
            while turn := list(itertools.islice(counted, _CONVERTED_TOGETHER)):
                for frame, count in turn:
                    yield from [convert(frame)] * count
        except av.FFmpegError as error:
            raise DecodeError(f"{self.path}: {error.strerror}.") from None

    def _pick_in_order(self, indices: list[int]) -> Iterator[np.ndarray]:
        done = 0
        with open_source(self._file) as source:
            for number, frame in enumerate(decode_in_order(source)):
                if number == 0:
                    convert = FrameConverter(self.short_side, Geometry.of(frame))
                if number == indices[done]:
                    yield convert(frame)
                    done += 1
                    if done == len(indices):
                        return
            yield from [convert(frame)] * (len(indices) - done)
