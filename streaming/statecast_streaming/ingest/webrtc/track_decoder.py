"""Decodes one live video track on a dedicated thread, and submits the frames that are due as samples."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import av

from statecast_engines.pictures import Layouts
from statecast_streaming import metrics
from statecast_streaming.ingest.decoding import create_decoder, is_damaged
from statecast_streaming.ingest.sample_images import SampleScaler
from statecast_streaming.ingest.sampling import Sample, Sampler
from statecast_streaming.ingest.webrtc.rtp_clock import RTP_CLOCK_RATE, RtpClock, convert_ticks_to_ns

FFMPEG_DECODER_NAMES = {"H264": "h264", "VP8": "vp8"}
MAX_BURST_FRAME_COUNT = 8
MAX_QUEUED_FRAME_COUNT = 40

type SubmitSample = Callable[[Sample], object]
type RecordFrame = Callable[[str, bytes, int], None]
"""Takes each frame as received: its codec, its bytes, and the time that `Sample.video_ns` refers to."""

log = logging.getLogger(__name__)


class _EncodedFrame(NamedTuple):
    codec: str
    data: bytes
    ticks: int
    arrival_seconds: float
    follows_overflow: bool
    """The frames that were queued before this one have been discarded."""


class TrackDecoder:
    """Turns a track's encoded frames into `rate` samples a second, rotated clockwise by `rotation` degrees.

    The event loop calls `enqueue_frame`. The thread in `run` calls `submit_sample` and `record_frame`, and both threads
    call `request_keyframe`. After a damaged frame or a queue overflow, no sample is submitted until the next keyframe.
    """

    def __init__(
        self,
        layouts: Layouts,
        rate: float,
        submit_sample: SubmitSample,
        request_keyframe: Callable[[], None],
        rotation: int = 0,
        record_frame: RecordFrame = lambda *_: None,
        *,
        includes_jpeg: bool = False,
    ) -> None:
        self.clock = RtpClock()
        self._sampler = Sampler(rate)
        self._scaler = SampleScaler(layouts, includes_jpeg=includes_jpeg)
        self._rotation = rotation
        self._submit_sample = submit_sample
        self._request_keyframe = request_keyframe
        self._record_frame = record_frame

        self._queue: deque[_EncodedFrame] = deque()
        self._queue_lock = threading.Lock()
        self._wake_event = threading.Event()
        self._is_stopping = False
        self._start_time_ns = 0
        self._previous_ticks = 0
        self._discontinuity_ticks: deque[int] = deque(maxlen=MAX_QUEUED_FRAME_COUNT)

        self._codec_contexts: dict[str, av.VideoCodecContext] = {}
        self._is_awaiting_keyframe = False
        self._has_overflowed = False

    def enqueue_frame(self, codec: str, data: bytes, rtp_timestamp: int) -> None:
        """Queue a frame for decoding. If the queue is full, discard its content and request a keyframe."""
        ticks, is_discontinuous = self.clock.unwrap_timestamp(rtp_timestamp, time.monotonic_ns())
        self._start_time_ns = self._start_time_ns or time.time_ns()
        if is_discontinuous:
            self._discontinuity_ticks.append(ticks)
        is_queue_full = len(self._queue) >= MAX_QUEUED_FRAME_COUNT
        if is_queue_full:
            with self._queue_lock:
                self._queue.clear()
            self._request_keyframe()
        self._queue.append(_EncodedFrame(codec, data, ticks, time.monotonic(), follows_overflow=is_queue_full))

        # Decoding in bursts keeps the CPU caches warm. A burst starts one frame early, so that it delays no sample.
        expected_next_ticks = ticks + abs(ticks - self._previous_ticks)
        self._previous_ticks = ticks
        if self._sampler.is_due(expected_next_ticks / RTP_CLOCK_RATE) or len(self._queue) >= MAX_BURST_FRAME_COUNT:
            self._wake_event.set()

    def run(self) -> None:
        """Decode frames until `stop` is called. The decoder cannot be used afterwards."""
        while not self._is_stopping:
            self._wake_event.wait()
            self._wake_event.clear()
            self.decode_queued_frames()
        # aiortc's objects refer to this one until the cycle collector runs, so release the large buffers now.
        self._codec_contexts.clear()
        del self._scaler, self._submit_sample, self._record_frame

    def stop(self) -> None:
        """Make `run` return without decoding the queued frames. Thread-safe."""
        self._is_stopping = True
        self._wake_event.set()

    def decode_queued_frames(self) -> None:
        """Decode on the calling thread until the queue is empty."""
        while not self._is_stopping and (encoded_frame := self._dequeue_frame()):
            if encoded_frame.follows_overflow:
                self._is_awaiting_keyframe = True
                self._has_overflowed = True
            try:
                for frame in self._decode_frame(encoded_frame):
                    self._process_decoded_frame(frame, encoded_frame.arrival_seconds)
            except av.FFmpegError as error:
                log.debug("cannot decode a frame: %s", error)
                self._discard_until_keyframe()

    def _dequeue_frame(self) -> _EncodedFrame | None:
        with self._queue_lock:
            return self._queue.popleft() if self._queue else None

    def _decode_frame(self, encoded_frame: _EncodedFrame) -> list[av.VideoFrame]:
        codec = encoded_frame.codec
        if codec not in self._codec_contexts:
            self._codec_contexts[codec] = create_decoder(FFMPEG_DECODER_NAMES[codec.upper()])
        self._record_frame(codec, encoded_frame.data, self._compute_video_ns(encoded_frame.ticks))
        packet = av.Packet(encoded_frame.data)
        packet.pts = encoded_frame.ticks
        return self._codec_contexts[codec].decode(packet)

    def _discard_until_keyframe(self) -> None:
        """Frames that reference a damaged frame decode without an error, so none is usable before a keyframe."""
        self._is_awaiting_keyframe = True
        self._request_keyframe()

    def _process_decoded_frame(self, frame: av.VideoFrame, arrival_seconds: float) -> None:
        if is_damaged(frame):
            self._discard_until_keyframe()
        elif frame.key_frame:
            self._is_awaiting_keyframe = False
        ticks = frame.pts
        if self._is_awaiting_keyframe or ticks is None:
            return
        offset = self._sampler.accept_if_due(ticks / RTP_CLOCK_RATE)
        if offset is None:
            return
        dropped_count = self._sampler.missed_count if self._has_overflowed else 0
        self._has_overflowed = False
        image, jpeg = self._scaler.convert_frame(frame, self._rotation)
        metrics.DROPPED_FRAMES.inc(dropped_count)
        metrics.STAGE_SECONDS.labels("decode").observe(time.monotonic() - arrival_seconds)
        is_discontinuous = self._pop_discontinuities(ticks)
        sample = Sample(
            offset,
            image,
            capture_ns=self.clock.compute_capture_ns(ticks),
            video_ns=self._compute_video_ns(ticks),
            rotation=self._rotation,
            dropped_count=dropped_count,
            is_discontinuous=is_discontinuous,
            jpeg=jpeg,
        )
        self._submit_sample(sample)

    def _pop_discontinuities(self, ticks: int) -> bool:
        """Remove the discontinuities at or before `ticks`, and return whether there were any."""
        has_discontinuity = False
        while self._discontinuity_ticks and self._discontinuity_ticks[0] <= ticks:
            self._discontinuity_ticks.popleft()
            has_discontinuity = True
        return has_discontinuity

    def _compute_video_ns(self, ticks: int) -> int:
        return self._start_time_ns + convert_ticks_to_ns(ticks)
