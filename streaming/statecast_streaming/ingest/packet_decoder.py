"""Decodes video that has no container: one packet in each message, stamped by its publisher."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import NamedTuple

import av

from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.annex_b import has_only_headers
from statecast_streaming.ingest.decoding import create_decoder, is_damaged
from statecast_streaming.ingest.timeline import MAX_B_FRAME_REORDER_NS, FrameStamp

# Encoders put at most 16 B-frames in a row, and a decoder holds back a few more frames.
MAX_DELAY_PACKET_COUNT = 24
MAX_HEADER_BYTES = 1 << 16
DAMAGE_CAUSE = "the bitstream is damaged, up to the next keyframe"

type FrameContent = Callable[[], av.VideoFrame] | InvalidInput
"""A function that returns the frame, or the reason that there is none."""

log = logging.getLogger(__name__)


class VideoPacket(NamedTuple):
    """One encoded frame. `codec` is FFmpeg's name for its decoder."""

    codec: str
    data: bytes


def decode_packets(
    messages: Iterable[tuple[FrameStamp, FrameContent | VideoPacket]], source_name: str
) -> Iterator[tuple[FrameStamp, FrameContent]]:
    """Yield `messages` in presentation order, with each packet replaced by its frame. Still images pass unchanged.

    A frame that depends on a damaged packet is an error. Packets before the first keyframe are omitted with a warning.
    An `InvalidInput` from `messages` is raised after the frames that precede it.
    """
    decoder = None
    early_end = None
    try:
        for stamp, content in messages:
            if isinstance(content, VideoPacket) and (decoder is None or decoder.codec != content.codec):
                yield from decoder.flush() if decoder else ()
                decoder = _PacketDecoder(content.codec, source_name)
            if decoder and isinstance(content, VideoPacket | InvalidInput):
                yield from decoder.add_packet(stamp, content)
            elif not isinstance(content, VideoPacket):
                yield stamp, content
    except InvalidInput as error:
        early_end = error
    yield from decoder.flush() if decoder else ()
    if early_end:
        raise early_end


@dataclass
class _PendingPacket:
    stamp: FrameStamp
    frame: av.VideoFrame | None = None
    output_index: int = -1
    """The number of frames that left the decoder before `frame`."""
    error: InvalidInput | None = None


class _PacketDecoder:
    """Releases frames in groups: consecutive packets whose frames are also consecutive, though perhaps reordered.

    So a B-frame is held until every frame that it may refer to is known to be intact. And within a group the stamps are
    sorted, which is right whether the publisher stamped each packet with its capture time or with its sending time.
    """

    def __init__(self, codec: str, source_name: str) -> None:
        self.codec = codec
        self._source_name = source_name
        self._decoder = create_decoder(codec)
        self._headers = b""
        self._pending: dict[int, _PendingPacket] = {}
        """Keyed by the packet's index in decoding order, which is also its `pts`."""
        self._packet_indexes = count()
        self._output_count = 0
        self._released_output_count = 0
        self._recovery_output_index: int | None = None
        """The `output_index` of the keyframe since which no packet was damaged. None until there is one."""
        self._usable_count = 0
        self._leading_count = 0
        self._last_stamp = FrameStamp(None)

    def add_packet(
        self, stamp: FrameStamp, content: VideoPacket | InvalidInput
    ) -> Iterator[tuple[FrameStamp, FrameContent]]:
        """Decode the next packet, or note that it is unreadable, and yield the frames that are then final."""
        if isinstance(content, VideoPacket) and has_only_headers(self.codec, content.data):
            self._headers = (self._headers + content.data)[-MAX_HEADER_BYTES:]
            return
        index = next(self._packet_indexes)
        pending_packet = self._pending[index] = _PendingPacket(stamp)
        if isinstance(content, InvalidInput):
            pending_packet.error = content
        elif not (content.data and self._decode_packet(index, content.data)):  # An empty packet would end the stream.
            pending_packet.error = InvalidInput(DAMAGE_CAUSE)
        yield from self._release_groups(index - MAX_DELAY_PACKET_COUNT)

    def flush(self) -> Iterator[tuple[FrameStamp, FrameContent]]:
        """Yield the remaining frames, or one error if there was no usable frame at all."""
        try:
            self._store_frames(self._decoder.decode())
        except av.FFmpegError as error:
            log.debug("cannot drain the decoder: %s", error)  # Its pending packets are reported as lost.
        yield from self._release_groups(next(self._packet_indexes))
        if not self._usable_count:
            yield self._last_stamp, InvalidInput("the video has no keyframe that can be decoded")
        elif self._leading_count:
            log.warning("%s: skipped %d frames before the first keyframe", self._source_name, self._leading_count)

    def _decode_packet(self, index: int, data: bytes) -> bool:
        packet = av.Packet(self._headers + data)
        packet.pts = index
        self._headers = b""
        try:
            self._store_frames(self._decoder.decode(packet))
        except av.FFmpegError:
            return False
        return True

    def _store_frames(self, frames: Iterable[av.VideoFrame]) -> None:
        for frame in frames:
            pending_packet = self._pending.get(-1 if frame.pts is None else frame.pts)
            if pending_packet and pending_packet.frame is None:
                pending_packet.frame = frame
                pending_packet.output_index = self._output_count
                self._output_count += 1
                if is_damaged(frame):
                    pending_packet.error = InvalidInput(DAMAGE_CAUSE)

    def _release_groups(self, lost_index: int) -> Iterator[tuple[FrameStamp, FrameContent]]:
        """Yield every complete group. A packet before `lost_index` that has given no frame never will."""
        group_indexes = []
        output_indexes = []
        for index, packet in list(self._pending.items()):
            if packet.frame is not None:
                output_indexes.append(packet.output_index)
            elif not packet.error and index >= lost_index:
                return
            group_indexes.append(index)
            if max(output_indexes, default=-1) < self._released_output_count + len(output_indexes):
                self._released_output_count += len(output_indexes)
                yield from self._release_group([self._pending.pop(group_index) for group_index in group_indexes])
                group_indexes.clear()
                output_indexes.clear()

    def _release_group(self, packets: list[_PendingPacket]) -> Iterator[tuple[FrameStamp, FrameContent]]:
        for packet in packets:
            self._propagate_damage(packet)
        decoded_packets = [packet for packet in packets if packet.frame is not None]
        stamps = _sort_stamps([packet.stamp for packet in decoded_packets])
        decoded_packets.sort(key=lambda packet: packet.output_index)
        for packet, stamp in zip(decoded_packets, stamps, strict=True):
            packet.stamp = stamp
        for packet in decoded_packets + [packet for packet in packets if packet.frame is None]:
            if packet.frame is not None and not packet.error:
                self._usable_count += 1
                self._last_stamp = packet.stamp
                yield packet.stamp, partial(_return_frame, packet.frame)
            elif self._usable_count <= (0 if packet.error else 1):  # An open GOP's leading frames follow its keyframe.
                self._leading_count += 1
            else:
                self._last_stamp = _advance_stamp(packet.stamp, self._last_stamp)
                yield self._last_stamp, packet.error or InvalidInput(DAMAGE_CAUSE)

    def _propagate_damage(self, packet: _PendingPacket) -> None:
        """Give `packet` an error if its frame may refer to a damaged or missing one. Call it in decoding order."""
        if packet.error:
            self._recovery_output_index = None
        elif packet.frame is not None:
            if packet.frame.key_frame and self._recovery_output_index is None:
                self._recovery_output_index = packet.output_index
            if self._recovery_output_index is None or packet.output_index < self._recovery_output_index:
                packet.error = InvalidInput(DAMAGE_CAUSE)


def _return_frame(frame: av.VideoFrame) -> av.VideoFrame:
    return frame


def _sort_stamps(stamps: list[FrameStamp]) -> list[FrameStamp]:
    """Sort each of the two clocks by itself. A missing time sorts first."""
    clocks = (sorted(times, key=lambda time: time or 0) for times in zip(*stamps, strict=True))
    return [FrameStamp(*times) for times in zip(*clocks, strict=True)]


def _advance_stamp(stamp: FrameStamp, last_stamp: FrameStamp) -> FrameStamp:
    """Move an unreadable B-frame just past `last_stamp`. A `Timeline` would otherwise drop it before it is counted."""
    if stamp.timestamp_ns is None or last_stamp.timestamp_ns is None:
        return stamp
    is_late = 0 <= last_stamp.timestamp_ns - stamp.timestamp_ns < MAX_B_FRAME_REORDER_NS
    return stamp._replace(timestamp_ns=last_stamp.timestamp_ns + 1) if is_late else stamp
