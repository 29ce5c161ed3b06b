"""The fast path: decoding only the packets that the wanted frames depend on."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import av
import numpy as np
from av.video.codeccontext import VideoCodecContext

from slowvid.datasets.decoder.container import OpenedVideo
from slowvid.datasets.decoder.geometry import GeometryTracker
from slowvid.datasets.decoder.packet_table import PacketTable, position_of

# Reading past this many packets costs about as much as a seek.
_SEEK_DISTANCE = 24
# Decoding evicts all other code from the processor's caches, so packets are read in bursts.
_PACKETS_PER_READ = 64
# The header byte of an H.264 slice that no other frame refers to.
_NON_REFERENCE_SLICE = b"\x01"


class _TableMismatch(Exception):
    """The file's packets or frames differ from what its packet table says."""


@dataclass
class _PacketRun:
    """The packets from a key frame to the last needed packet, and the wanted frames' timestamps."""

    first: int
    last: int
    wanted: set[int]


def decode_selected(
    source: OpenedVideo, table: PacketTable, indices: list[int]
) -> Iterator[av.VideoFrame]:
    """Yield the frames at ascending, distinct `indices`. Stops early at anything unexpected."""
    reader = _PacketReader(source, table)
    try:
        for run in _plan_runs(table, indices):
            decoder, tracker = source.stream.codec_context, GeometryTracker(source)
            yield from _decode_run(decoder, tracker, table, run, reader.read(run))
    except (_TableMismatch, av.FFmpegError):
        return


def _plan_runs(table: PacketTable, indices: list[int]) -> list[_PacketRun]:
    """Group the wanted frames into runs of packets, each of which is decoded without a seek."""
    packets = table.frame_packets[indices]
    timestamps = table.timestamps[packets]
    # Find each frame's group of pictures (GOP) by timestamp, not by packet number: in an open GOP,
    # the first frames after a key packet need the GOP before.
    gops = np.searchsorted(table.timestamps[table.key_packets], timestamps, side="right") - 1
    runs: list[_PacketRun] = []
    rows = np.stack([table.key_packets[gops], packets, timestamps], 1).tolist()
    for key_packet, packet, timestamp in rows:
        if not runs or key_packet > runs[-1].last:
            runs.append(_PacketRun(key_packet, packet, set()))
        runs[-1].last = max(runs[-1].last, packet)
        runs[-1].wanted.add(timestamp)
    return runs


def _decode_run(
    decoder: VideoCodecContext,
    tracker: GeometryTracker,
    table: PacketTable,
    run: _PacketRun,
    packets: Iterator[av.Packet],
) -> Iterator[av.VideoFrame]:
    """Decode the packets of a run, and yield its wanted frames in display order."""
    decoder.flush_buffers()
    pending = sorted(run.wanted, reverse=True)
    key_timestamp = int(table.timestamps[run.first])
    latest_timestamp = skipping = None
    for packet in itertools.chain(packets, [None]):
        if table.can_skip and packet is not None:
            is_unwanted = packet.pts not in run.wanted
            if skipping != is_unwanted:
                skipping = is_unwanted
                decoder.skip_frame = "NONREF" if skipping else "DEFAULT"
        for frame in decoder.decode(packet):
            timestamp = frame.pts
            if timestamp is None or (
                latest_timestamp is not None and timestamp <= latest_timestamp
            ):
                raise _TableMismatch
            if timestamp < key_timestamp:
                continue
            # Containers also flag packets as key frames where a gradual refresh only begins.
            is_first_after_seek = latest_timestamp is None and run.first > 0
            if is_first_after_seek and not (timestamp == key_timestamp and frame.key_frame):
                raise _TableMismatch
            if frame.is_corrupt:
                raise _TableMismatch
            latest_timestamp = timestamp
            tracker.mark(frame)
            if pending and timestamp == pending[-1]:
                pending.pop()
                yield frame
    if pending:
        raise _TableMismatch


class _PacketReader:
    """Reads the packets of one run after another, and checks each against the table."""

    def __init__(self, source: OpenedVideo, table: PacketTable) -> None:
        self.source = source
        self.table = table
        self.packets = source.packets()
        self.next_packet_number = 0
        decoder = source.stream.codec_context
        extradata = decoder.extradata if decoder.name == "h264" else None
        # `_may_be_referenced` needs an H.264 stream in which each slice follows a four-byte length.
        self.can_read_slice_headers = bool(
            extradata and len(extradata) > 4 and extradata[0] == 1 and extradata[4] & 3 == 3
        )

    def read(self, run: _PacketRun) -> Iterator[av.Packet]:
        """Yield the packets of a run, except for packets that the decoder would certainly skip."""
        table = self.table
        expected = table.timestamps[run.first : run.last + 1].tolist()
        offset = int(table.key_positions[np.searchsorted(table.key_packets, run.first)])
        is_far_ahead = run.first - self.next_packet_number > _SEEK_DISTANCE
        if is_far_ahead and self.source.seek(offset, expected[0]):
            self.packets = self.source.packets()
        self.next_packet_number = run.last + 1
        # Match the byte offset too: FFmpeg invents some timestamps, and not always the same values.
        packets = itertools.dropwhile(
            lambda packet: packet.pts != expected[0] or position_of(packet) != offset,
            map(_with_pts, self.packets),
        )
        for start in range(0, len(expected), _PACKETS_PER_READ):
            timestamps = expected[start : start + _PACKETS_PER_READ]
            burst = list(itertools.islice(packets, len(timestamps)))
            if [packet.pts for packet in burst] != timestamps:
                raise _TableMismatch
            if self.can_read_slice_headers:
                burst = [
                    packet
                    for packet in burst
                    if packet.pts in run.wanted or _may_be_referenced(packet)
                ]
            yield from burst


def _with_pts(packet: av.Packet) -> av.Packet:
    """Fill in a missing `pts`. Matroska has only a `dts` for codecs that it stores as AVI would."""
    if packet.pts is None:
        packet.pts = packet.dts
    return packet


def _may_be_referenced(packet: av.Packet) -> bool:
    """Tell whether other frames may depend on an H.264 packet."""
    return memoryview(packet)[4:5] != _NON_REFERENCE_SLICE
