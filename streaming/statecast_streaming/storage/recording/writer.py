"""Writes one stream's recording on a dedicated thread. A failure stops the recording, and never the stream."""

import logging
import os
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol

from foxglove_schemas_protobuf.CompressedVideo_pb2 import CompressedVideo
from google.protobuf.message import Message
from mcap.writer import CompressionType, IndexType, Writer
from mcap_protobuf.schema import register_schema

from statecast_engines.pictures import Features
from statecast_proto.durations import create_timestamp
from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1 import service_pb2 as api
from statecast_proto.v1.storage_pb2 import AnalysedFrame, Command, ImageAssessment, SourceFrame
from statecast_streaming import metrics
from statecast_streaming.storage.feature_codec import FeatureCodec
from statecast_streaming.storage.recording import layout
from statecast_streaming.storage.recording.images import convert_pushed_frame
from statecast_streaming.storage.recording.quota import DiskQuota

FLUSH_INTERVAL_SECONDS = 0.5
CLOSE_TIMEOUT_SECONDS = 2
MAX_QUEUED_BYTES = 256 << 20
CHUNK_BYTES = 4 << 20
# Reserved for the records of a file that are not messages.
FILE_OVERHEAD_BYTES = 4 << 10

log = logging.getLogger(__name__)


class SampleMetadata(Protocol):
    """What is stored with a frame's features. `ingest.sampling.Sample` has these fields, and documents them."""

    @property
    def offset(self) -> float: ...
    @property
    def capture_ns(self) -> int | None: ...
    @property
    def video_ns(self) -> int: ...
    @property
    def rotation(self) -> int: ...
    @property
    def assessment(self) -> ImageAssessment | None: ...
    @property
    def is_discontinuous(self) -> bool: ...


class _QueuedMessage(NamedTuple):
    topic: str
    message_type: type[Message]
    log_time_ns: int
    data: bytes


class Recording:
    """The recording of one stream. The `add_*` methods are thread-safe, and only queue their messages.

    The file is created at the first frame or reported action, so an unused stream leaves none. Its name is `path_stem`
    with a suffix. If `includes_images` is false, video and pushed frames are ignored.
    """

    def __init__(
        self,
        path_stem: Path,
        metadata: dict[str, str],
        quota: DiskQuota,
        codec: FeatureCodec | None,
        *,
        includes_images: bool,
    ) -> None:
        self._path_stem = path_stem
        self._metadata = metadata
        self._quota = quota
        self._codec = codec
        self._includes_images = includes_images
        self._lock = threading.Lock()
        self._queue: list[_QueuedMessage] = []
        self._queued_bytes = 0
        self._channel_ids_by_topic: dict[str, int] = {}
        self._has_content = False
        self._has_keyframe = False
        self._stopping = threading.Event()
        self._error = ""
        self._thread = threading.Thread(target=self._run, name="recording", daemon=True)
        self._thread.start()

    @property
    def error(self) -> str:
        """Why the recording stopped, such as "the disk is nearly full". Empty unless it has failed.

        It is set at most once, and holds no path or stream name, because /healthz shows it without a token.
        """
        return self._error

    def add_video(self, codec: str, data: bytes, time_ns: int, *, is_playable: bool, is_keyframe: bool) -> None:
        """Record an encoded WebRTC frame. A sample refers to it by a `video_ns` that equals `time_ns`.

        It is `CompressedVideo` only if it `is_playable` by Foxglove, and this file holds its keyframe.
        """
        if not self._includes_images:
            return
        self._has_keyframe |= is_playable and is_keyframe
        timestamp = create_timestamp(time_ns)
        if is_playable and self._has_keyframe:
            self._enqueue_message(layout.VIDEO_TOPIC, CompressedVideo(timestamp=timestamp, data=data, format=codec))
        else:
            self._enqueue_message(layout.SOURCE_TOPIC, SourceFrame(timestamp=timestamp, data=data, format=codec))

    def add_pushed_frame(self, request: api.PushFrameRequest, time_ns: int) -> None:
        """Record the image of a `PushFrame` request. A sample refers to it by a `video_ns` that equals `time_ns`."""
        if self._includes_images and (entry := convert_pushed_frame(request, time_ns)):
            self._enqueue_message(*entry)

    def add_frame(self, sample: SampleMetadata, features: Features) -> Features:
        """Record a frame's features, and return them as they will be read back, after the lossy compression.

        The live core must process the returned features, so that a replay gives exactly the same events.
        """
        if self._stopping.is_set():
            return features
        frame = AnalysedFrame(
            offset=sample.offset,
            capture_time=None if sample.capture_ns is None else create_timestamp(sample.capture_ns),
            video_time=sample.video_ns,
            rotation=sample.rotation,
            assessment=sample.assessment,
            is_discontinuous=sample.is_discontinuous,
        )
        layout.store_features(frame, features, self._codec)
        self._has_content = True
        self._enqueue_message(layout.FRAMES_TOPIC, frame)
        return layout.load_features(frame)

    def add_command(self, command: Command) -> None:
        """Record a command that the stream has applied."""
        if command.HasField("report_action"):
            self._has_content = True
        self._enqueue_message(layout.COMMANDS_TOPIC, command)

    def add_events(self, events: Iterable[pb.Event]) -> None:
        """Record events that the stream has emitted."""
        for event in events:
            self._enqueue_message(layout.EVENTS_TOPIC, event)

    def close(self) -> None:
        """Write the queued messages and the file's index. It blocks for at most `CLOSE_TIMEOUT_SECONDS`."""
        self._stopping.set()
        self._thread.join(CLOSE_TIMEOUT_SECONDS)

    def _enqueue_message(self, topic: str, message: Message) -> None:
        if self._stopping.is_set():
            return
        data = message.SerializeToString()
        with self._lock:
            self._queue.append(_QueuedMessage(topic, type(message), time.time_ns(), data))
            self._queued_bytes += len(data)
        # Dropping messages instead would give a recording that replays to other events.
        if self._queued_bytes > MAX_QUEUED_BYTES:
            self._stop_with_error("the disk cannot keep up")

    def _stop_with_error(self, cause: str) -> None:
        self._stopping.set()
        if not self._error:
            self._error = cause
            metrics.STORAGE_FAILURES.labels("recording").inc()
            stream_name = self._metadata["stream"]
            log.error("The recording of %r has stopped: %s", stream_name, cause, extra={"stream": stream_name})

    def _run(self) -> None:
        while not (self._has_content or self._stopping.is_set()):
            self._stopping.wait(FLUSH_INTERVAL_SECONDS / 2)
        if not self._has_content:
            return
        try:
            self._quota.reserve_bytes(FILE_OVERHEAD_BYTES)
            with _create_private_file(self._path_stem) as file:
                self._write_file(file)
        except OSError as error:
            self._stop_with_error(error.strerror or str(error))
        except Exception:
            log.exception("The writer thread of the recording of %r failed", self._metadata["stream"])
            self._stop_with_error("an internal error occurred; see the server's log")
        finally:
            self._stopping.set()
            self._queue.clear()

    def _write_file(self, file: BinaryIO) -> None:
        """Flush the queue at intervals until the recording stops, and then write the end record and the index."""
        writer = Writer(file, CHUNK_BYTES, CompressionType.LZ4, IndexType.ALL)
        writer.start(library=layout.LIBRARY_NAME)
        writer.add_metadata(layout.START_METADATA_NAME, self._metadata)
        is_last_batch = False
        while not is_last_batch:
            is_last_batch = self._stopping.wait(FLUSH_INTERVAL_SECONDS)
            if os.fstat(file.fileno()).st_nlink == 0:
                raise OSError("its file was deleted")
            messages, byte_count = self._drain_queue()
            try:
                self._quota.reserve_bytes(byte_count)
            except OSError as error:  # The file is still writable, so it gets its end record.
                self._stop_with_error(error.strerror or str(error))
                break
            for message in messages:
                self._write_message(writer, message)
            del messages  # Otherwise this batch stays in memory while the next one grows.
            writer.flush()
        writer.add_metadata(layout.END_METADATA_NAME, {layout.STOP_CAUSE_KEY: self._error})
        writer.finish()

    def _drain_queue(self) -> tuple[list[_QueuedMessage], int]:
        """Empty the queue, and return its messages and their size in bytes."""
        with self._lock:
            messages = self._queue
            byte_count = self._queued_bytes
            self._queue = []
            self._queued_bytes = 0
        return messages, byte_count

    def _write_message(self, writer: Writer, message: _QueuedMessage) -> None:
        if message.topic not in self._channel_ids_by_topic:
            schema_id = register_schema(writer, message.message_type)
            self._channel_ids_by_topic[message.topic] = writer.register_channel(message.topic, "protobuf", schema_id)
        channel_id = self._channel_ids_by_topic[message.topic]
        writer.add_message(channel_id, message.log_time_ns, message.data, message.log_time_ns)


def _create_private_file(path_stem: Path) -> BinaryIO:
    """Create a file that only its owner can read. If the name exists, a number is appended to it."""
    name = f"{path_stem}{layout.FILE_SUFFIX}"
    file_number = 1
    while True:
        try:
            return open(name, "xb", opener=lambda path, flags: os.open(path, flags, 0o600))
        except FileExistsError:
            file_number += 1
            name = f"{path_stem}-{file_number}{layout.FILE_SUFFIX}"
