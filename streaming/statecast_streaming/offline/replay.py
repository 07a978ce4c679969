"""Runs a video, a ROS bag or a recording through the same core as live video, unthrottled and with no dropped frame."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1.storage_pb2 import AnalysedFrame, Command
from statecast_streaming.core.states.frames import Frame
from statecast_streaming.core.states.watch_spec import WatchSpec
from statecast_streaming.core.stream import Stream
from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.bag_files import is_bag
from statecast_streaming.ingest.bags import read_bag_duration, read_bag_samples
from statecast_streaming.ingest.files import read_duration, read_samples
from statecast_streaming.ingest.sampling import Sample
from statecast_streaming.ingest.skipped_frames import FramesSkippedError
from statecast_streaming.offline.recorded_video import read_recorded_samples
from statecast_streaming.offline.recording_verdicts import VerdictSource
from statecast_streaming.offline.replay_verifier import ReplayVerifier
from statecast_streaming.offline.stream_names import assign_stream_names
from statecast_streaming.runtime.commands import PreparedCommand, build_initial_commands, prepare_command
from statecast_streaming.runtime.models import MODEL_FILE_SETTINGS, Models
from statecast_streaming.runtime.pipelining import encode_samples, prefetch_items
from statecast_streaming.storage.recording import layout
from statecast_streaming.storage.recording.reader import RecordingReader, is_recording

log = logging.getLogger(__name__)


def get_stream_name(path: Path) -> str:
    """Return the stream name that a recording stores, or else a name derived from `path`."""
    return RecordingReader(path).stream_name if is_recording(path) else assign_stream_names([path])[path]


def requires_image_encoder(path: Path, encoder_name: str) -> bool:
    """Return False only if `path` is a recording that stores features from the encoder `encoder_name`."""
    return not is_recording(path) or RecordingReader(path).metadata.get("encoder") != encoder_name


def read_duration_seconds(path: Path, topic: str | None = None) -> float | None:
    """Return the duration of `path`, or None if it is unknown. `topic` selects a bag's image topic.

    Raises `InvalidInput` if the file cannot be opened, so it also validates an input before any model is loaded.
    """
    if is_recording(path):
        RecordingReader(path)  # Validates the header.
        return None
    return read_bag_duration(path, topic) if is_bag(path) else read_duration(path)


def replay_file(
    path: Path,
    models: Models,
    watches: Sequence[WatchSpec],
    rate: float,
    *,
    procedure: bytes | None = None,
    topic: str | None = None,
    from_video: bool = False,
    verdict_source: VerdictSource = VerdictSource.RECORDING,
    stream_name: str | None = None,
) -> Iterator[pb.Event]:
    """Yield every event of a new stream that has `watches` and the YAML `procedure`, and reads `path`.

    A video, an image sequence or a bag is sampled at `rate` frames per second. A recording keeps its analysed frames
    and its commands, and uses its stored features unless `from_video` is set or they come from another encoder.
    `verdict_source` applies only to a recording; any other file uses `models.verifier`.

    After the events, `InvalidInput` is raised if the file is damaged, and `Unavailable` if the verifier failed.
    """
    initial_commands = build_initial_commands(models, watches, procedure)
    if is_recording(path):
        reader = RecordingReader(path)
        yield from _replay_recording(reader, models, initial_commands, from_video, verdict_source, stream_name)
        return
    stream = models.create_stream(stream_name or get_stream_name(path))
    layouts = models.encoder.layouts
    verifier = ReplayVerifier(models.verifier)
    if is_bag(path):
        samples = read_bag_samples(path, topic, layouts, rate, includes_jpeg=verifier.is_enabled)
    else:
        samples = read_samples(path, layouts, rate, includes_jpeg=verifier.is_enabled)
    yield from process_frames(stream, initial_commands, read_frames(models, samples, verifier), verifier)


def read_frames(models: Models, samples: Iterable[Sample], verifier: ReplayVerifier | None = None) -> Iterator[Frame]:
    """Assess the image quality of one source's samples, encode them, and yield them as input for the core.

    `verifier` is given their JPEGs.
    """
    inspector = models.create_inspector()
    for sample, encoder_features in encode_samples(models.encoder, map(inspector.inspect, samples)):
        assert sample.assessment is not None
        if verifier:
            verifier.add_sample(sample)
        frame_features = models.state_model.project_features(encoder_features)
        yield Frame(sample.offset, frame_features, sample.capture_ns, sample.assessment, sample.is_discontinuous)


def process_frames(
    stream: Stream,
    initial_commands: Sequence[PreparedCommand],
    frames: Iterable[Frame],
    verifier: ReplayVerifier | None = None,
) -> Iterator[pb.Event]:
    """Apply `initial_commands` and all of a source's `frames` to a new `stream`, and yield its events.

    The end of the source decides any pending phase, unless the source is truncated. `verifier` answers each
    request before the next frame, and `Unavailable` is raised at the end if it failed.
    """
    verifier = verifier or ReplayVerifier(None)
    try:
        for index, frame in enumerate(frames):
            if index == 0:  # Deferred to the first frame, so that an unreadable file yields no event.
                yield from _apply_commands(stream, initial_commands)
            yield from stream.process_frame(frame)
            yield from verifier.answer_requests(stream)
    except FramesSkippedError:
        yield from _end_source(stream, verifier)
        raise
    yield from _end_source(stream, verifier)
    verifier.raise_if_failed()


def _end_source(stream: Stream, verifier: ReplayVerifier) -> Iterator[pb.Event]:
    yield from stream.end_source()
    yield from verifier.answer_requests(stream)


def _apply_commands(stream: Stream, commands: Iterable[PreparedCommand]) -> Iterator[pb.Event]:
    for command in commands:
        yield from command.apply(stream)


def _replay_recording(
    reader: RecordingReader,
    models: Models,
    initial_commands: Sequence[PreparedCommand],
    from_video: bool,
    verdict_source: VerdictSource,
    stream_name: str | None,
) -> Iterator[pb.Event]:
    """Yield a recording's events. `initial_commands` follow the recorded commands that precede the first frame."""
    changed_models = [name for name in MODEL_FILE_SETTINGS if reader.metadata.get(name) != models.digests.get(name)]
    if changed_models:
        log.warning("%s was made with another %s, so its events may differ", reader.path, " and ".join(changed_models))
    uses_recorded_verdicts = verdict_source is VerdictSource.RECORDING
    models = models.replace_verifier(models.verifier if verdict_source is VerdictSource.VERIFIER else None)
    if uses_recorded_verdicts:
        models = replace(models, accepts_any_text=reader.accepts_any_text)
    verifier = ReplayVerifier(models.verifier)
    uses_verifier = bool(reader.verifier_name) if uses_recorded_verdicts else verifier.is_enabled
    name = stream_name or reader.stream_name
    stream = Stream(name, models.state_model, models.anticipator, reader.initial_sequence, uses_verifier=uses_verifier)
    is_first_frame = True
    for core_input in prefetch_items(_read_core_inputs(reader, models, from_video, verifier)):
        if isinstance(core_input, Frame):
            if is_first_frame:
                is_first_frame = False
                yield from _apply_commands(stream, initial_commands)
            yield from stream.process_frame(core_input)
        elif uses_recorded_verdicts or not core_input.HasField("apply_verification"):
            yield from _prepare_recorded_command(reader, models, core_input).apply(stream)
        yield from verifier.answer_requests(stream)
    verifier.raise_if_failed()


def _prepare_recorded_command(reader: RecordingReader, models: Models, command: Command) -> PreparedCommand:
    # A watch whose text only the recorded verifier accepted is reported as untracked, and the replay continues.
    has_instruction = command.WhichOneof("action") in ("add_watch", "report_action")
    may_be_refused = has_instruction and reader.accepts_any_text and not models.accepts_any_text
    return prepare_command(models, command, lenient=may_be_refused or reader.metadata["version"] == "1")


class _OffsetMatcher[Item: (Frame, Sample)]:
    """Pairs decoded images with a recording's frames. A frame whose image cannot be decoded has no item."""

    def __init__(self, items: Iterator[Item]) -> None:
        self._items: Iterator[Item] = items
        self._next_item: Item | None = None

    def take_item(self, offset: float) -> Item | None:
        """Return the item at `offset`, if there is one. Call it for each recorded frame, in order."""
        item = self._next_item or next(self._items, None)
        is_match = item is not None and item.offset == offset
        self._next_item = None if is_match else item
        return item if is_match else None


def _read_core_inputs(
    reader: RecordingReader, models: Models, from_video: bool, verifier: ReplayVerifier
) -> Iterator[Command | Frame]:
    """Yield a recording's commands and frames in their recorded order, and give `verifier` the frames' JPEGs."""
    from_video = from_video or requires_image_encoder(reader.path, models.encoder.name)
    samples: Iterator[Sample] = iter(())
    if from_video or verifier.is_enabled:
        samples = read_recorded_samples(reader, models.encoder.layouts, includes_jpeg=verifier.is_enabled)
    # `from_video` selects which of the two matchers consumes `samples`.
    sample_matcher = _OffsetMatcher(samples)
    video_frames = read_frames(models, samples, verifier)
    frame_matcher = _OffsetMatcher(video_frames)
    for message in reader.read_messages(layout.FRAMES_TOPIC, layout.COMMANDS_TOPIC):
        if isinstance(message, Command):
            yield message
            continue
        assert isinstance(message, AnalysedFrame)
        if not from_video:
            if sample := sample_matcher.take_item(message.offset):
                verifier.add_sample(sample._replace(assessment=message.assessment))
            yield _deserialize_frame(reader, models, message)
        elif frame := frame_matcher.take_item(message.offset):
            yield replace(frame, capture_ns=_get_capture_ns(message), is_discontinuous=message.is_discontinuous)
    # Exhausting the iterator raises its error for any skipped frames.
    next(video_frames if from_video else samples, None)


def _deserialize_frame(reader: RecordingReader, models: Models, message: AnalysedFrame) -> Frame:
    try:
        frame_features = models.state_model.project_features(layout.load_features(message))
    except ValueError as error:
        raise InvalidInput(f"{reader.path} has a damaged frame at {message.offset:.2f} s") from error
    return Frame(message.offset, frame_features, _get_capture_ns(message), message.assessment, message.is_discontinuous)


def _get_capture_ns(message: AnalysedFrame) -> int | None:
    return message.capture_time.ToNanoseconds() if message.HasField("capture_time") else None
