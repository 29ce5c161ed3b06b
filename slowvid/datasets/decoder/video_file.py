"""A video file, read by the fast path where that is exact and from its start elsewhere."""

import functools
import itertools
from collections.abc import Callable, Iterator

import av
import numpy as np
import torch

from slowvid.datasets.decoder.container import open_source
from slowvid.datasets.decoder.frame_rate import (
    at_steady_rate,
    measure_timing,
    playing_rate,
    stated_rate,
)
from slowvid.datasets.decoder.index_cache import INDEX_CACHE, Index, file_version
from slowvid.datasets.decoder.packet_table import PacketTable, scan_packets
from slowvid.datasets.decoder.pictures import Converter, Geometry
from slowvid.datasets.decoder.selective import decode_selected
from slowvid.datasets.decoder.sequential import decode_in_order
from slowvid.datasets.decoder.video import Tick, Timing, Video
from slowvid.utils.errors import DecodeError

# Decoding and converting evict each other from the processor's caches, so they take long turns.
_CONVERTED_TOGETHER = 8


class VideoFile(Video):
    @property
    def sequential(self) -> bool:
        return self.index.table is None

    def timing(self, on_frame: Callable[[], None] = lambda: None) -> Timing:
        timing = self.index.timing
        if timing is None:
            with open_source(self.path) as source:
                timestamps = []
                for frame in decode_in_order(source):
                    timestamps.append(frame.pts)
                    on_frame()
                timing = measure_timing(source.stream, timestamps)
            self.index = Index(None, timing)
            INDEX_CACHE.put(self._version, self.index)
        return timing

    def __iter__(self) -> Iterator[torch.Tensor]:
        convert = Converter(self.short_side)
        with open_source(self.path) as source:
            for frame in decode_in_order(source):
                yield torch.from_numpy(convert(frame).copy())

    def stored_frames(self, part: range | None = None) -> Iterator[av.VideoFrame]:
        first, stop = (0, None) if part is None else (part.start, part.stop)
        if part and (table := self.index.table) is not None:
            with open_source(self.path, indexed=True) as source:
                for frame in decode_selected(source, table, list(part)):
                    yield frame
                    first += 1
        if first != stop:
            with open_source(self.path) as source:
                yield from itertools.islice(decode_in_order(source), first, stop)

    def play(self, target_fps: float) -> Iterator[Tick]:
        with open_source(self.path) as source:
            fps = playing_rate(stated_rate(source.stream), target_fps)
            convert = Converter(self.short_side)
            for frame in at_steady_rate(decode_in_order(source), source.stream, fps):
                convert.geometry = convert.geometry or Geometry.of(frame)
                yield Tick(fps, functools.partial(convert, frame))

    def pick(self, indices: list[int]) -> Iterator[np.ndarray]:
        done = 0
        if self.index.table is not None:
            for pixels in self._pick_selectively(self.index.table, indices):
                yield pixels
                done += 1
        if done < len(indices):
            yield from self._pick_in_order(indices[done:])

    @functools.cached_property
    def index(self) -> Index:
        index = INDEX_CACHE.get(self._version)
        if index is None:
            with open_source(self.path) as source:
                index = Index(None, None)
                if (table := scan_packets(source)) is not None:
                    timestamps = table.timestamps[table.frame_packets]
                    index = Index(table, measure_timing(source.stream, timestamps))
            INDEX_CACHE.put(self._version, index)
        return index

    @functools.cached_property
    def _version(self) -> tuple[int, ...]:
        try:
            return file_version(self.path)
        except (OSError, ValueError) as error:
            raise DecodeError(f"{self.path}: {getattr(error, 'strerror', error)}.") from None

    def _pick_selectively(self, table: PacketTable, indices: list[int]) -> Iterator[np.ndarray]:
        distinct, counts = np.unique(
            [min(index, len(table.frame_packets) - 1) for index in indices], return_counts=True
        )
        convert = Converter(self.short_side, table.geometry)
        with open_source(self.path, indexed=True) as source:
            frames = decode_selected(source, table, distinct.tolist())
            counted = zip(frames, counts.tolist(), strict=False)
            while turn := list(itertools.islice(counted, _CONVERTED_TOGETHER)):
                for frame, count in turn:
                    yield from [convert(frame)] * count

    def _pick_in_order(self, indices: list[int]) -> Iterator[np.ndarray]:
        done = 0
        with open_source(self.path) as source:
            for number, frame in enumerate(decode_in_order(source)):
                if number == 0:
                    convert = Converter(self.short_side, Geometry.of(frame))
                if number == indices[done]:
                    yield convert(frame)
                    done += 1
                    if done == len(indices):
                        return
            yield from [convert(frame)] * (len(indices) - done)
