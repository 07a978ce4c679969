"""Reads a recording sequentially, so that one which a crash left without an index opens too."""

import struct
from collections.abc import Iterator
from pathlib import Path

from foxglove_schemas_protobuf.CompressedImage_pb2 import CompressedImage
from foxglove_schemas_protobuf.CompressedVideo_pb2 import CompressedVideo
from foxglove_schemas_protobuf.RawImage_pb2 import RawImage
from google.protobuf.message import DecodeError, Message
from mcap import records
from mcap.exceptions import McapError
from mcap.stream_reader import StreamReader, breakup_chunk

from statecast_proto.v1.events_pb2 import Event
from statecast_proto.v1.storage_pb2 import AnalysedFrame, Command, SourceFrame
from statecast_streaming.errors import InvalidInput
from statecast_streaming.storage.recording import layout

MCAP_MAGIC = b"\x89MCAP0\r\n"
# Enough for the magic and for the header record up to its `library`.
HEADER_PROBE_BYTES = 64
MAX_RECORD_BYTES = 256 << 20
MESSAGE_TYPES_BY_TOPIC: dict[str, type[Message]] = {
    layout.VIDEO_TOPIC: CompressedVideo,
    layout.IMAGES_TOPIC: CompressedImage,
    layout.RAW_TOPIC: RawImage,
    layout.SOURCE_TOPIC: SourceFrame,
    layout.FRAMES_TOPIC: AnalysedFrame,
    layout.COMMANDS_TOPIC: Command,
    layout.EVENTS_TOPIC: Event,
}
# What reading a damaged file can raise. `RuntimeError` comes from lz4.
CORRUPTION_ERRORS = (McapError, DecodeError, ValueError, KeyError, RuntimeError, struct.error)


class TruncatedRecordingError(InvalidInput):
    """The recording ends before its stream did. Raised after the last message that could be read."""


def is_recording(path: Path) -> bool:
    """Return whether `path` is an MCAP file that Statecast wrote, and so not a ROS bag."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        header = file.read(HEADER_PROBE_BYTES)
    return header.startswith(MCAP_MAGIC) and layout.LIBRARY_NAME.encode() in header


class RecordingReader:
    """One recording. The constructor raises `InvalidInput` if its start is damaged or its format is unsupported."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            start_record = next(record for record in self._read_records() if isinstance(record, records.Metadata))
            self.metadata = start_record.metadata
            """The format version, the stream, the sample rate and the models, as strings."""
            self.stream_name = self.metadata["stream"]
            self.initial_sequence = int(self.metadata["sequence"])
            """The stream's event sequence number when the recording started."""
            self.verifier_name = self.metadata.get(layout.VERIFIER_KEY, "")
            """Empty if the stream had no verifier."""
            self.accepts_any_text = self.metadata.get(layout.ANY_TEXT_KEY) == str(True)
            version = int(self.metadata["version"])
        except (*CORRUPTION_ERRORS, StopIteration) as error:
            raise InvalidInput(f"{path} is damaged at its start") from error
        if not 1 <= version <= layout.FORMAT_VERSION:
            raise InvalidInput(
                f"{path} is recording format {version}, but this release reads formats 1 to {layout.FORMAT_VERSION}"
            )

    def read_messages(self, *topics: str) -> Iterator[Message]:
        """Yield the messages of `topics` in the order written. Raises `TruncatedRecordingError` after the last."""
        topics_by_channel_id: dict[int, str] = {}
        stop_cause = ""
        first_time_ns = 0
        last_time_ns = 0
        try:
            for record in self._read_records():
                if isinstance(record, records.Message):
                    first_time_ns = first_time_ns or record.log_time
                    last_time_ns = record.log_time
                    topic = topics_by_channel_id[record.channel_id]
                    if topic in topics:
                        yield MESSAGE_TYPES_BY_TOPIC[topic].FromString(record.data)
                elif isinstance(record, records.Channel):
                    topics_by_channel_id[record.id] = record.topic
                elif isinstance(record, records.Metadata) and record.name == layout.END_METADATA_NAME:
                    stop_cause = record.metadata[layout.STOP_CAUSE_KEY]
                    break
        except CORRUPTION_ERRORS:
            stop_cause = "it is cut short or damaged there, or is still being written"
        if stop_cause:
            duration_seconds = (last_time_ns - first_time_ns) / 1e9
            raise TruncatedRecordingError(f"{self.path} stops after {duration_seconds:.1f} s: {stop_cause}")

    def _read_records(self) -> Iterator[records.McapRecord]:
        with self.path.open("rb") as file:
            # Only the chunks' checksums are validated. `validate_crcs` would checksum the whole file a second time.
            for record in StreamReader(file, emit_chunks=True, record_size_limit=MAX_RECORD_BYTES).records:
                if isinstance(record, records.Chunk):
                    yield from breakup_chunk(record, validate_crc=True)
                else:
                    yield record
