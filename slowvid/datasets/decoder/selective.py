"""The fast path: decoding only the packets that the wanted frames depend on."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import av
import numpy as np
from av.video.codeccontext import VideoCodecContext

from slowvid.datasets.decoder.container import OpenedVideo
from slowvid.datasets.decoder.packet_table import PacketTable, position_of

# Reading past this many packets costs about as much as a seek.
_SEEK_DISTANCE = 24
# Decoding evicts all other code from the processor's caches, so packets are read in bursts.
_BURST = 64
# The header byte of an H.264 slice that no other picture refers to.
_NON_REFERENCE_SLICE = b"\x01"


class _Surprise(Exception):
    """The file did not do what its table says."""


@dataclass
class _Run:
    """Packets from a key frame to the last one needed, and the timestamps wanted from them."""

    first: int
    last: int
    wanted: set[int]


def decode_selected(
    source: OpenedVideo, table: PacketTable, indices: list[int]
) -> Iterator[av.VideoFrame]:
    """Yield the frames at ascending, distinct `indices`. Stops early at anything unexpected."""
    cursor = _Cursor(source, table)
    try:
        for run in _plan(table, indices):
            yield from _decode_run(source.stream.codec_context, table, run, cursor.read(run))
    except (_Surprise, av.FFmpegError):
        return


def _plan(table: PacketTable, indices: list[int]) -> list[_Run]:
    packets = table.frame_packets[indices]
    stamps = table.timestamps[packets]
    # By timestamp, because in an open GOP the first frames after a key packet need the GOP before.
    gops = np.searchsorted(table.timestamps[table.key_packets], stamps, side="right") - 1
    runs: list[_Run] = []
    for key, packet, stamp in np.stack([table.key_packets[gops], packets, stamps], 1).tolist():
        if not runs or key > runs[-1].last:
            runs.append(_Run(key, packet, set()))
        runs[-1].last = max(runs[-1].last, packet)
        runs[-1].wanted.add(stamp)
    return runs


def _decode_run(
    decoder: VideoCodecContext, table: PacketTable, run: _Run, packets: Iterator[av.Packet]
) -> Iterator[av.VideoFrame]:
    decoder.flush_buffers()
    due = sorted(run.wanted, reverse=True)
    key_stamp = int(table.timestamps[run.first])
    latest = skipping = None
    for packet in itertools.chain(packets, [None]):
        if table.can_skip and packet is not None and skipping != (packet.pts not in run.wanted):
            skipping = packet.pts not in run.wanted
            decoder.skip_frame = "NONREF" if skipping else "DEFAULT"
        for frame in decoder.decode(packet):
            stamp = frame.pts
            if stamp is None or (latest is not None and stamp <= latest):
                raise _Surprise
            if stamp < key_stamp:
                continue
            # Containers also mark packets at which a picture only begins to refresh.
            if latest is None and run.first and not (stamp == key_stamp and frame.key_frame):
                raise _Surprise
            if frame.is_corrupt:
                raise _Surprise
            latest = stamp
            if due and stamp == due[-1]:
                due.pop()
                yield frame
    if due:
        raise _Surprise


class _Cursor:
    """Reads the packets of one run after another, and checks each against the table."""

    def __init__(self, source: OpenedVideo, table: PacketTable) -> None:
        self.source = source
        self.table = table
        self.packets = source.packets()
        self.position = 0
        # This configuration record says that a four-byte length stands before each slice.
        decoder = source.stream.codec_context
        record = decoder.extradata if decoder.name == "h264" else None
        self.sees_slices = record and len(record) > 4 and record[0] == 1 and record[4] & 3 == 3

    def read(self, run: _Run) -> Iterator[av.Packet]:
        """Packets that the decoder would plainly pass over are left out."""
        table = self.table
        expected = table.timestamps[run.first : run.last + 1].tolist()
        place = int(table.key_positions[np.searchsorted(table.key_packets, run.first)])
        if run.first - self.position > _SEEK_DISTANCE and self.source.seek(place, expected[0]):
            self.packets = self.source.packets()
        self.position = run.last + 1
        # By its place too, as FFmpeg makes some timestamps up, and not always the same ones.
        packets = itertools.dropwhile(
            lambda packet: packet.pts != expected[0] or position_of(packet) != place,
            map(_stamped, self.packets),
        )
        for start in range(0, len(expected), _BURST):
            stamps = expected[start : start + _BURST]
            burst = list(itertools.islice(packets, len(stamps)))
            if [packet.pts for packet in burst] != stamps:
                raise _Surprise
            if self.sees_slices:
                burst = [packet for packet in burst if packet.pts in run.wanted or _needed(packet)]
            yield from burst


def _stamped(packet: av.Packet) -> av.Packet:
    """Matroska has only a `dts` for the codecs that it stores as AVI would."""
    if packet.pts is None:
        packet.pts = packet.dts
    return packet


def _needed(packet: av.Packet) -> bool:
    return memoryview(packet)[4:5] != _NON_REFERENCE_SLICE
