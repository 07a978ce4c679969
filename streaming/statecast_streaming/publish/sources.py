"""The video that is published: a file that is played in real time, or a camera that is reopened when it fails."""

import asyncio
import contextlib
import logging
import re
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import av
from av.container import InputContainer

from statecast_engines.engine import Array
from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.files import create_reader, get_main_stream, get_pixel_aspect, open_video
from statecast_streaming.ingest.image_sequences import UNUSED_FPS_WARNING, ImageSequence, attach_fps, is_image_sequence
from statecast_streaming.ingest.sampling import Sampler
from statecast_streaming.ingest.scaling import Scaler
from statecast_streaming.ingest.timeline import FrameTime
from statecast_streaming.ingest.urls import format_source_name
from statecast_streaming.ingest.webrtc.rtp_clock import RTP_CLOCK_RATE

# The server's encoder reads about 256 pixels a side a few times a second, so higher limits only cost bandwidth.
MAX_SIDE_PIXELS = 960
MAX_FRAME_RATE = 30
MIN_SIDE_PIXELS = 16
MAX_QUEUED_FRAME_COUNT = 15
CAMERA_TIMEOUT_SECONDS = 5
# Over UDP, a keyframe overflows the socket's buffer. One second of probing (1M microseconds) finds the video stream.
CAMERA_OPTIONS = {"rtsp_flags": "prefer_tcp", "analyzeduration": "1M"}
# RTP cannot mark a discontinuity, so one is sent as a gap that is long enough to be a break for the server.
DISCONTINUITY_GAP_SECONDS = 5
INITIAL_RETRY_DELAY_SECONDS = 0.25
MAX_RETRY_DELAY_SECONDS = 4
WEBCAM_PATTERN = re.compile(r"webcam(?::(.+))?|/dev/video(\d+)")

log = logging.getLogger(__name__)


class WebcamBackend(NamedTuple):
    """How FFmpeg opens a webcam on one platform."""

    device_format: str
    device_name_template: str
    options: dict[str, str]


# Keyed by `sys.platform`.
WEBCAM_BACKENDS = {
    "linux": WebcamBackend("v4l2", "/dev/video{}", {}),
    "darwin": WebcamBackend("avfoundation", "{}:none", {"framerate": "30"}),
    "win32": WebcamBackend("dshow", "video={}", {}),
}


def generate_retry_delays() -> Iterator[float]:
    """Yield the seconds to wait before each retry, doubling up to `MAX_RETRY_DELAY_SECONDS`."""
    delay_seconds = INITIAL_RETRY_DELAY_SECONDS
    while True:
        yield delay_seconds
        delay_seconds = min(2 * delay_seconds, MAX_RETRY_DELAY_SECONDS)


def open_source(source: str) -> InputContainer:
    """Open a file, a URL, `webcam`, `webcam:ID` or `/dev/videoN`. Raises `InvalidInput` unless it holds video."""
    location = _parse_location(source)
    if isinstance(location, Path):
        return open_video(location)
    if webcam := WEBCAM_PATTERN.fullmatch(source):
        device_format, device_name_template, options = WEBCAM_BACKENDS[sys.platform]
        device_id = webcam[1] or webcam[2] or "0"
        return open_video(device_name_template.format(device_id), device_format=device_format, options=options)
    return open_video(source, timeout_seconds=CAMERA_TIMEOUT_SECONDS, options=CAMERA_OPTIONS)


def check_source(source: str, fps: float | None) -> None:
    """Raise `InvalidInput` unless `VideoSource` can open `source` now."""
    if _open_sequence(source, fps) is None:
        open_source(source).close()


class VideoSource:
    """Reads `source` on a dedicated thread. Create and use it on one event loop.

    `source` is as `open_source` takes it, or an image sequence of `fps` frames a second.
    After `start_playback`, frames come in real time whether or not they are received. A full queue drops its oldest.
    """

    def __init__(self, source: str, fps: float | None = None) -> None:
        self._source = source
        self._sequence = _open_sequence(source, fps)
        self._location = _parse_location(source)
        if fps is not None and self._sequence is None:
            log.warning(UNUSED_FPS_WARNING, format_source_name(self._location))
        self._loop = asyncio.get_running_loop()
        self._sampler = Sampler(MAX_FRAME_RATE)
        self._frames: deque[av.VideoFrame] = deque(maxlen=MAX_QUEUED_FRAME_COUNT)
        self._last_activity_time = 0.0
        # The reader thread signals these to the event loop.
        self._open_attempted = asyncio.Event()
        self._frame_queued = asyncio.Event()
        # The event loop signals these to the reader thread.
        self._playback_started = threading.Event()
        self._closed = threading.Event()
        self.ended: asyncio.Future[Exception | None] = self._loop.create_future()
        """Completes when reading stops. Its result is the error that stopped it, if any."""

    async def open(self) -> None:
        """Start the reader thread, and wait for its first attempt. Raises the error if that is not to be retried."""
        # FFmpeg's reads cannot be interrupted, so a thread that is not a daemon could block the process's exit.
        threading.Thread(target=self._run, name="source", daemon=True).start()
        await self._open_attempted.wait()
        if self.ended.done() and (error := self.ended.result()):
            raise error

    def start_playback(self) -> None:
        """Discard the queued frames. The next one is the source's current frame, or at first a file's first frame."""
        self._frames.clear()
        self._playback_started.set()

    async def receive_frame(self) -> av.VideoFrame:
        """Wait for the next RGB frame. Its `pts` is in RTP ticks."""
        while not self._frames:
            self._frame_queued.clear()
            await self._frame_queued.wait()
        return self._frames.popleft()

    def close(self) -> None:
        """Make the reader thread stop, without waiting for it."""
        self._closed.set()
        self._playback_started.set()

    def _run(self) -> None:
        try:
            if self._sequence:
                self._play_sequence(self._sequence)
            else:
                self._read_with_retries()
        except Exception as error:
            self._call_on_loop(self.ended.set_result, error)
        else:
            self._call_on_loop(self.ended.set_result, None)
        self._call_on_loop(self._open_attempted.set)

    def _read_with_retries(self) -> None:
        """Play a stored source once, or reopen a live one until `close` is called."""
        retry_delays = generate_retry_delays()
        is_stored = isinstance(self._location, Path)
        has_connected = False
        while not self._closed.is_set():
            attempt_time = time.monotonic()
            self._last_activity_time = attempt_time
            try:
                with open_source(self._source) as container:
                    self._call_on_loop(self._open_attempted.set)
                    is_stored = is_stored or bool(container.duration) or container.format.name == "hls"
                    if is_stored:
                        self._play_stored_video(container)
                        return
                    has_connected = True
                    self._read_live_video(container)
                cause = f"{format_source_name(self._location)} has hung up"
            except InvalidInput as error:
                has_timed_out = time.monotonic() - self._last_activity_time >= CAMERA_TIMEOUT_SECONDS
                # An immediate failure of the first attempt means a wrong address or password, which no retry fixes.
                if is_stored or not (has_connected or has_timed_out):
                    raise
                if has_timed_out:
                    cause = f"{format_source_name(self._location)} has sent no video for {CAMERA_TIMEOUT_SECONDS} s"
                else:
                    cause = str(error)
            self._call_on_loop(self._open_attempted.set)
            if self._last_activity_time > attempt_time:  # This attempt received a frame.
                retry_delays = generate_retry_delays()
            if not self._closed.is_set():
                delay_seconds = next(retry_delays)
                log.warning("%s; trying again in %g s", cause, delay_seconds)
                self._closed.wait(delay_seconds)

    def _play_stored_video(self, container: InputContainer) -> None:
        reader = create_reader(container, self._location)
        self._play_frames(_insert_gaps(reader.read_timed_frames()), _create_scaler(container))
        reader.skipped_frames.raise_if_any()

    def _play_sequence(self, sequence: ImageSequence) -> None:
        frames = sequence.decode_frames(self._sampler.is_due)
        if first_entry := next(frames, None):
            self._call_on_loop(self._open_attempted.set)
            _, frame = first_entry
            size_policy = _LongestSidePolicy(min(max(frame.width, frame.height), MAX_SIDE_PIXELS))
            self._play_frames(chain([first_entry], frames), Scaler(size_policy))
        sequence.skipped_frames.raise_if_any()

    def _play_frames(self, frames: Iterable[tuple[float, av.VideoFrame]], scaler: Scaler) -> None:
        """Queue each frame that is due when its offset in seconds has elapsed, until `close` is called."""
        start_time = None
        for frame_offset, frame in frames:
            offset = self._sampler.accept_if_due(frame_offset)
            if offset is None:
                continue
            image = scaler.convert_frame(frame)
            self._playback_started.wait()
            if start_time is None:
                start_time = time.monotonic()
            is_closed = self._closed.wait(start_time + offset - time.monotonic())
            if is_closed:
                return
            self._enqueue_image(image, offset)

    def _read_live_video(self, container: InputContainer) -> None:
        """Frames are timed by their arrival, since a camera's clock may drift, be absent, or reset at a restart."""
        reader = create_reader(container, self._location)
        scaler = _create_scaler(container)
        for _, frame in reader.read_frames(is_live=True):
            if self._closed.is_set():
                return
            self._last_activity_time = time.monotonic()
            if not self._playback_started.is_set():
                continue
            offset = self._sampler.accept_if_due(self._last_activity_time)
            if offset is not None:
                self._enqueue_image(scaler.convert_frame(frame), offset)
        reader.skipped_frames.log_and_clear()
        if reader.demux_error:
            raise InvalidInput(f"cannot read {format_source_name(self._location)}: {reader.demux_error}")

    def _enqueue_image(self, image: Array, offset: float) -> None:
        frame = av.VideoFrame.from_ndarray(image.astype("uint8", copy=False), format="rgb24")
        frame.pts = round(offset * RTP_CLOCK_RATE)
        frame.time_base = Fraction(1, RTP_CLOCK_RATE)
        self._frames.append(frame)
        self._call_on_loop(self._frame_queued.set)

    def _call_on_loop(self, callback: Callable[..., object], *arguments: object) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(callback, *arguments)


@dataclass(frozen=True)
class _LongestSidePolicy:
    """Scales an image's longest side to `longest_side` pixels. Both sides are even, as 4:2:0 video needs."""

    longest_side: int

    def select_image_size(self, aspect_ratio: float) -> tuple[int, int]:
        return self._compute_side(aspect_ratio), self._compute_side(1 / aspect_ratio)

    def _compute_side(self, ratio_to_other_side: float) -> int:
        return max(MIN_SIDE_PIXELS, 2 * round(self.longest_side * min(1, ratio_to_other_side) / 2))


def _insert_gaps(frames: Iterable[tuple[FrameTime, av.VideoFrame]]) -> Iterator[tuple[float, av.VideoFrame]]:
    """Yield each frame with an offset in seconds in which every discontinuity is a gap."""
    added_gap_seconds = 0.0
    for frame_time, frame in frames:
        if frame_time.is_discontinuous:
            added_gap_seconds += DISCONTINUITY_GAP_SECONDS
        yield frame_time.offset_seconds + added_gap_seconds, frame


def _open_sequence(source: str, fps: float | None) -> ImageSequence | None:
    """Return None if `source` is no image sequence."""
    location = _parse_location(source)
    is_sequence = isinstance(location, Path) and is_image_sequence(location)
    return ImageSequence(attach_fps(Path(source), fps)) if is_sequence else None


def _create_scaler(container: InputContainer) -> Scaler:
    """Return a scaler that keeps the displayed size, up to `MAX_SIDE_PIXELS`."""
    decoder = get_main_stream(container).cctx
    pixel_aspect = get_pixel_aspect(container)
    longest_side = round(max(decoder.width * pixel_aspect, decoder.height)) or MAX_SIDE_PIXELS
    return Scaler(_LongestSidePolicy(min(longest_side, MAX_SIDE_PIXELS)), pixel_aspect)


def _parse_location(source: str) -> Path | str:
    """Return a `Path` for a file, and the string itself for a URL or a webcam."""
    is_url = "://" in source
    if is_url or (WEBCAM_PATTERN.fullmatch(source) and not Path(source).is_file()):
        return source
    return Path(source)
