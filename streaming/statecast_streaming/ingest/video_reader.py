"""Decodes one video stream of a container, and accounts for everything in the container that it cannot read."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer
from av.format import Flags
from av.stream import Disposition

from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.decoding import MAX_PIXEL_COUNT, is_damaged
from statecast_streaming.ingest.packet_selection import Span, select_packets
from statecast_streaming.ingest.scaling import clear_unsupported_color_matrix
from statecast_streaming.ingest.skipped_frames import SkippedFrames
from statecast_streaming.ingest.timeline import SECOND_NS, FrameStamp, FrameTime, Timeline
from statecast_streaming.ingest.truncation import has_video_after, is_truncated
from statecast_streaming.ingest.urls import format_source_name

DURATION_TOLERANCE_SECONDS = 1
# In an open group of pictures, seeking may find a keyframe that is shown after the requested frame.
SEEK_MARGIN_SECONDS = 1
DEFAULT_FRAME_RATE = 25
MAX_UNREPORTED_FRAME_COUNT = 150

log = logging.getLogger(__name__)


class VideoReader:
    """Reads `stream` once. Frames that cannot be decoded, or that depend on one, are counted in `skipped_frames`."""

    def __init__(self, container: InputContainer, stream: av.VideoStream, source: Path | str) -> None:
        self._container = container
        self._stream = stream
        self._source = source
        self._source_name = format_source_name(source)
        self.interval_seconds = 1 / float(stream.guessed_rate or DEFAULT_FRAME_RATE)
        """The nominal time between frames."""
        self._timeline = Timeline(self.interval_seconds)
        # AVI stamps frames in decoding order, and a raw bitstream has no timestamps.
        self._is_timed_by_index = bool(container.format.flags & Flags.no_timestamps.value) or (
            container.format.name == "avi" and stream.cctx.has_b_frames
        )
        self._start_ns = round((stream.start_time or 0) * (stream.time_base or 0) * SECOND_NS)
        self._has_seeked = False
        self._span_and_rate: tuple[Span, float] | None = None
        self._has_passed_span = False
        self._seek_offset_ns = 0
        self._latest_packet_seconds = 0.0
        self._last_packet_position = 0
        self._is_last_packet_corrupt = False
        self._other_stream_indexes: set[int] = set()
        self.demux_error = ""
        """FFmpeg's reason for giving no more packets, unless that is the end of the source."""
        self.skipped_frames = SkippedFrames(self._source_name)

    def select_span(self, span: Span, rate: float) -> None:
        """Decode little more than the frames of `span` that are due at `rate`, and its last frame.

        The container must be seekable. Offsets still count from the stream's start. Damage to a frame that is not
        decoded is not reported.
        """
        if span.start_offset > 0:
            seek_offset = max(0, span.start_offset - SEEK_MARGIN_SECONDS)
            self._container.seek(int((self._start_ns / SECOND_NS + seek_offset) * av.time_base))
            self._has_seeked = True
        self._timeline = Timeline(self.interval_seconds, is_subsampled=True)
        self._span_and_rate = (span, rate)

    def read_timed_frames(self) -> Iterator[tuple[FrameTime, av.VideoFrame]]:
        """Yield each readable frame of a stored source with its time.

        Raises `IncompleteReadError` after the last frame if the source ends early, and `InvalidInput` if it has none.
        """
        end_offset = None
        for frame_time, frame in self._timeline.add_stored_frames(self.read_frames()):
            if end_offset is None and self._has_seeked:
                self._seek_offset_ns = (self._get_timestamp(frame, 0) or 0) - self._start_ns
            frame_time = frame_time._replace(offset_ns=self._seek_offset_ns + frame_time.offset_ns)
            end_offset = frame_time.offset_seconds + self.interval_seconds
            yield frame_time, frame
        if end_offset is None:
            if self._span_and_rate and not self.demux_error and not self.skipped_frames.count:
                return  # The span is empty, which is no fault of the source.
            cause = self.demux_error or f"a frame has at most {MAX_PIXEL_COUNT:,} pixels"
            raise InvalidInput(f"{self._source_name} holds no frame that can be decoded; {cause}")
        if self._other_stream_indexes:
            unread = ", ".join(map(str, sorted(self._other_stream_indexes)))
            log.warning("%s: video stream %d was read, but not %s", self._source_name, self._stream.index, unread)
        if not self._has_passed_span and (cause := self._find_early_end()):
            self.skipped_frames.raise_if_any(f"{self._source_name} stops at {end_offset:.1f} s; {cause}")

    def read_frames(self, *, is_live: bool = False) -> Iterator[tuple[FrameStamp, av.VideoFrame]]:
        """Yield each readable frame, as soon as it is decoded, with its timestamp as the container gives it.

        If `is_live`, skipped frames are logged as a warning when decoding resumes, and at intervals until it does.
        """
        is_broadcast = bool(self._container.format.flags & Flags.ts_discont.value)
        has_started = False
        is_awaiting_keyframe = False
        leading_packet_count = 0
        has_key_packet = False
        frame_index = 0
        packets = self._read_span_packets(*self._span_and_rate) if self._span_and_rate else self._read_packets()
        for packet in packets:
            has_key_packet |= packet.is_keyframe
            if not has_key_packet:
                leading_packet_count += 1
            for frame in self._decode_packet(packet):
                timestamp_ns = self._get_timestamp(packet if frame is None else frame, frame_index)
                frame_index += 1
                if frame is None or is_damaged(frame) or (is_awaiting_keyframe and not frame.key_frame):
                    is_awaiting_keyframe = True
                    if has_started or not is_broadcast:  # A capture of a broadcast may start at any packet.
                        self._skip_frame(timestamp_ns)
                    if is_live and self.skipped_frames.count >= MAX_UNREPORTED_FRAME_COUNT:
                        self.skipped_frames.log_and_clear()
                    continue
                if not has_started and leading_packet_count and frame.key_frame and isinstance(self._source, Path):
                    log.warning("%s: skipped %d frames before the first keyframe", self._source, leading_packet_count)
                has_started = True
                is_awaiting_keyframe = False
                self.skipped_frames.end_range()
                if is_live:
                    self.skipped_frames.log_and_clear()
                clear_unsupported_color_matrix(frame)
                yield FrameStamp(timestamp_ns), frame

    def _read_packets(self) -> Iterator[av.Packet[Any]]:
        try:
            for packet in self._container.demux():
                ticks = packet.dts if packet.pts is None else packet.pts
                if ticks is not None:
                    end_seconds = float((ticks + (packet.duration or 0)) * packet.time_base)
                    self._latest_packet_seconds = max(self._latest_packet_seconds, end_seconds)
                if packet.size:
                    self._is_last_packet_corrupt = packet.is_corrupt
                if packet.stream is self._stream and self._is_flushed_late(packet):
                    offset = self._estimate_offset(self._get_timestamp(packet, 0))
                    log.warning("%s: skipped 1 frame before a change of PID, at %.2f s", self._source_name, offset)
                elif packet.stream is self._stream:
                    self._last_packet_position = packet.pos or self._last_packet_position
                    yield packet
                elif (
                    isinstance(stream := packet.stream, av.VideoStream)
                    and not stream.disposition & Disposition.attached_pic
                ):
                    self._other_stream_indexes.add(stream.index)
        except av.FFmpegError as error:
            self.demux_error = str(error.strerror)

    def _read_span_packets(self, span: Span, rate: float) -> Iterator[av.Packet[Any]]:
        decoder = self._stream.cctx
        packets = self._read_packets_until(span.end_offset)
        for packet, is_only_reference in select_packets(packets, span, rate, self._get_offset, self.skipped_frames):
            # In HEVC a higher temporal layer may refer to a non-reference frame, and dav1d reads this option only once.
            if decoder.name == "h264":
                decoder.skip_frame = "NONREF" if is_only_reference else "DEFAULT"
            yield packet
        yield av.Packet()  # An empty packet flushes the decoder.

    def _read_packets_until(self, end_offset: float) -> Iterator[av.Packet[Any]]:
        """Yield the non-empty packets up to the first whose decoding time, and so presentation time, is too late."""
        end_ticks = (self._start_ns / SECOND_NS + end_offset) / (self._stream.time_base or 1)
        for packet in self._read_packets():
            if packet.dts is not None and packet.dts >= end_ticks:
                self._has_passed_span = True
                return
            if packet.size:
                yield packet

    def _get_offset(self, packet: av.Packet[Any]) -> float | None:
        timestamp_ns = self._get_timestamp(packet, 0)
        return None if timestamp_ns is None else (timestamp_ns - self._start_ns) / SECOND_NS

    def _skip_frame(self, timestamp_ns: int | None) -> None:
        cause = f"the bitstream is damaged at {self._estimate_offset(None):.1f} s, up to the next keyframe"
        self.skipped_frames.add_frame(self._estimate_offset(timestamp_ns), cause)

    def _is_flushed_late(self, packet: av.Packet[Any]) -> bool:
        """FFmpeg holds the last packet of a replaced PID until the end of the file, too late for it to be decoded."""
        return 0 < (packet.pos or 0) < self._last_packet_position and self._container.format.name == "mpegts"

    def _decode_packet(self, packet: av.Packet[Any]) -> Sequence[av.VideoFrame | None]:
        """Return the frames that leave the decoder. None stands for one that cannot be decoded."""
        try:
            return self._stream.decode(packet)
        except av.FFmpegError:
            return [None]

    def _get_timestamp(self, frame_or_packet: av.VideoFrame | av.Packet[Any], frame_index: int) -> int | None:
        if self._is_timed_by_index:
            return self._start_ns + round(frame_index * self.interval_seconds * SECOND_NS)
        time_base = self._stream.time_base
        if frame_or_packet.pts is None or not time_base:
            return None
        return frame_or_packet.pts * SECOND_NS * time_base.numerator // time_base.denominator

    def _estimate_offset(self, timestamp_ns: int | None) -> float:
        """Return the offset in seconds of a frame that is not on the timeline, or for None of the last packet read."""
        if timestamp_ns is None:
            timestamp_ns = round(self._latest_packet_seconds * SECOND_NS)
        offset_ns = self._timeline.convert_to_offset(timestamp_ns)
        offset_ns = timestamp_ns - self._start_ns if offset_ns is None else self._seek_offset_ns + offset_ns
        return max(0, offset_ns) / SECOND_NS

    def _find_early_end(self) -> str:
        """Return why the last frame that was read is not the end of the video, or an empty string."""
        if self.demux_error:
            return self.demux_error
        start_seconds = (self._container.start_time or 0) / av.time_base
        duration_seconds = (self._container.duration or 0) / av.time_base
        # Some containers count their duration from zero and some from their first frame, so the earlier end is taken.
        min_end_seconds = duration_seconds + min(0, start_seconds) - DURATION_TOLERANCE_SECONDS
        if max(0, start_seconds) < self._latest_packet_seconds < min_end_seconds - self.interval_seconds:
            return f"it is cut short, as its header gives {duration_seconds:.1f} s"
        path = self._source if isinstance(self._source, Path) else None
        if self._is_last_packet_corrupt or (path and is_truncated(path, self._container.format.name)):
            return "it is cut short"
        is_single_transport_stream = self._container.format.name == "mpegts" and not self._other_stream_indexes
        if path and is_single_transport_stream and has_video_after(path, self._last_packet_position):
            return "the rest is the video of another program; split the file there"
        return ""
