"""Decodes the analysed frames from a recording's video, so that they can be encoded again."""

from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import av
from foxglove_schemas_protobuf.CompressedImage_pb2 import CompressedImage
from foxglove_schemas_protobuf.CompressedVideo_pb2 import CompressedVideo
from foxglove_schemas_protobuf.RawImage_pb2 import RawImage

from statecast_engines.pictures import Layouts
from statecast_proto.v1 import service_pb2 as api
from statecast_proto.v1.storage_pb2 import AnalysedFrame, SourceFrame
from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.decoding import create_decoder, decode_image, is_damaged
from statecast_streaming.ingest.ros_images import prepare_decoding
from statecast_streaming.ingest.sample_images import SampleScaler
from statecast_streaming.ingest.sampling import Sample
from statecast_streaming.ingest.skipped_frames import SkippedFrames
from statecast_streaming.storage.recording import layout
from statecast_streaming.storage.recording.reader import RecordingReader, TruncatedRecordingError

SUPPORTED_CODECS = ("h264", "vp8")
MISSING_IMAGE_CAUSE = "the image is missing or damaged"


class _PendingFrame(NamedTuple):
    video_time_ns: int
    offset: float
    rotation: int


def read_recorded_samples(
    reader: RecordingReader, layouts: Layouts, *, includes_jpeg: bool = False
) -> Iterator[Sample]:
    """Yield, in order, a sample for each analysed frame whose image can be decoded.

    Then raise `IncompleteReadError` if any image cannot be decoded, or `InvalidInput` if none can. Truncation is not
    raised here, because the caller detects it when it reads the recording's commands.
    """
    pending_frames: deque[_PendingFrame] = deque()
    with suppress(TruncatedRecordingError):
        for message in reader.read_messages(layout.FRAMES_TOPIC):
            assert isinstance(message, AnalysedFrame)
            pending_frames.append(_PendingFrame(message.video_time, message.offset, message.rotation))
    frame_count = len(pending_frames)
    pending_counts = Counter(frame.video_time_ns for frame in pending_frames)
    scaler = SampleScaler(layouts, includes_jpeg=includes_jpeg)
    skipped_frames = SkippedFrames(str(reader.path))
    with suppress(TruncatedRecordingError):
        for time_ns, video_frame in _decode_video_frames(reader, pending_counts):
            while pending_counts[time_ns]:
                frame = pending_frames.popleft()
                pending_counts[frame.video_time_ns] -= 1
                if frame.video_time_ns == time_ns:
                    skipped_frames.end_range()
                    image, jpeg = scaler.convert_frame(video_frame, frame.rotation)
                    yield Sample(frame.offset, image, jpeg=jpeg)
                    break
                skipped_frames.add_frame(frame.offset, MISSING_IMAGE_CAUSE)
    if pending_frames and len(pending_frames) == frame_count:
        raise InvalidInput(f"{reader.path} holds no image that can be read, only its features")
    for frame in pending_frames:
        skipped_frames.add_frame(frame.offset, MISSING_IMAGE_CAUSE)
    skipped_frames.raise_if_any()


def _decode_video_frames(reader: RecordingReader, pending_counts: Counter[int]) -> Iterator[tuple[int, av.VideoFrame]]:
    """Yield each decodable frame with its time in nanoseconds. Skip a still image whose `pending_counts` entry is 0."""
    decoders: dict[str, av.VideoCodecContext] = {}
    is_awaiting_keyframe = False
    for message in reader.read_messages(*layout.IMAGE_TOPICS):
        assert isinstance(message, CompressedVideo | CompressedImage | RawImage | SourceFrame)
        time_ns = message.timestamp.ToNanoseconds()
        if isinstance(message, CompressedImage | RawImage) or (isinstance(message, SourceFrame) and not message.format):
            if pending_counts[time_ns] and (image := _decode_still_image(message)):
                yield time_ns, image
        elif message.format in SUPPORTED_CODECS:
            if message.format not in decoders:
                decoders[message.format] = create_decoder(message.format)
            packet = av.Packet(message.data)
            packet.pts = time_ns
            try:
                frames = decoders[message.format].decode(packet)
            except av.FFmpegError:
                is_awaiting_keyframe = True
                continue
            for frame in frames:
                is_awaiting_keyframe = is_damaged(frame) or (is_awaiting_keyframe and not frame.key_frame)
                if not is_awaiting_keyframe:
                    yield frame.pts or 0, frame


def _decode_still_image(message: CompressedImage | RawImage | SourceFrame) -> av.VideoFrame | None:
    try:
        if isinstance(message, CompressedImage):
            return decode_image(message.data)
        if isinstance(message, SourceFrame):
            return prepare_decoding(message.image)()
        image = api.RosImage(
            width=message.width, height=message.height, encoding=message.encoding, step=message.step, data=message.data
        )
        return prepare_decoding(image)()
    except InvalidInput:
        return None
