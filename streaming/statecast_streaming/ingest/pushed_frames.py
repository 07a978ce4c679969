"""Samples the frames that a client sends one at a time with `PushFrame`."""

import asyncio
import threading
import time

import av

from statecast_engines.pictures import Layouts
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.decoding import decode_image, decode_raw_image
from statecast_streaming.ingest.ros_images import prepare_decoding
from statecast_streaming.ingest.sample_images import SampleScaler
from statecast_streaming.ingest.sampling import Sample, Sampler
from statecast_streaming.ingest.scaling import check_rotation
from statecast_streaming.ingest.timeline import SECOND_NS, FrameStamp, FrameTime, Timeline


class PushSession:
    """The pushed frames of one stream. Callers hold `lock` while they call `sample_frame` and submit its result."""

    def __init__(self, layouts: Layouts, rate: float, *, includes_jpeg: bool = False) -> None:
        self._interval_seconds = 1 / rate
        self._timeline = Timeline(self._interval_seconds)
        self._sampler = Sampler(rate)
        self._scaler = SampleScaler(layouts, includes_jpeg=includes_jpeg)
        self._last_capture_ns: int | None = None
        self.is_lock_step = False
        """The latest request's `lock_step`."""
        self.lock = threading.Lock()
        self.lock_step_lock = asyncio.Lock()
        """Held from before a `lock_step` frame is sampled until its verdicts have been applied."""
        self.lock_step_waiter_count = 0

    def sample_frame(self, request: api.PushFrameRequest) -> Sample | None:
        """Return the frame's sample, or None, without decoding it, if it is not due. Raises `InvalidInput`."""
        check_rotation(request.rotation)
        capture_ns = request.capture_time.seconds * SECOND_NS + request.capture_time.nanos
        if not 0 <= capture_ns < 2**63:
            raise InvalidInput("capture_time must lie between 1970 and 2262; is it in seconds?")
        self.is_lock_step = request.lock_step
        frame_time = self._add_to_timeline(capture_ns)
        if frame_time is None:
            return None
        if self._sampler.add_frame(frame_time):
            offset = frame_time.offset_seconds
        elif frame_time.is_unconfirmed and self._sampler.is_due(frame_time.offset_seconds + self._interval_seconds):
            # The frame after a jump may be the only one that the client sends, so it takes the next interval.
            offset = self._sampler.get_next_due_time()
        else:
            return None
        images = self._scaler.convert_frame(_decode_request(request), request.rotation)
        return self._sampler.create_sample(offset, images)._replace(capture_ns=capture_ns, rotation=request.rotation)

    def end(self) -> None:
        """Do nothing. Unlike a `WhipSession`, this publisher has no connection to close."""

    def _add_to_timeline(self, capture_ns: int) -> FrameTime | None:
        is_repeated = capture_ns == self._last_capture_ns
        self._last_capture_ns = capture_ns
        if not self.is_lock_step:
            return self._timeline.add_frame(FrameStamp(capture_ns, time.monotonic_ns()))
        # As for a file, the time of arrival is ignored, and a forward step needs no confirmation. A repeat is a retry.
        return None if is_repeated else self._timeline.add_frame(FrameStamp(capture_ns), upcoming=())


def _decode_request(request: api.PushFrameRequest) -> av.VideoFrame:
    match request.WhichOneof("picture"):
        case "raw":
            return decode_raw_image(request.raw)
        case "image":
            return decode_image(request.image)
        case "ros_image":
            return prepare_decoding(request.ros_image)()
        case "ros_compressed_image":
            return prepare_decoding(request.ros_compressed_image)()
        case _:
            raise InvalidInput("a frame needs an image or raw pixels")
