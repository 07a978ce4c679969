"""Opens video files, URLs and devices, and reads the samples of a file or an image sequence."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Disposition

from statecast_engines.pictures import Layouts
from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.decoding import SIZE_LIMIT_OPTIONS
from statecast_streaming.ingest.git_lfs import refuse_lfs_pointer
from statecast_streaming.ingest.image_sequences import ImageSequence, is_image_sequence
from statecast_streaming.ingest.packet_selection import Span
from statecast_streaming.ingest.sample_images import SampleScaler
from statecast_streaming.ingest.sampling import Sample, Sampler
from statecast_streaming.ingest.timeline import FrameTime
from statecast_streaming.ingest.urls import format_source_name, prepare_url, refuse_mistaken_url
from statecast_streaming.ingest.video_reader import VideoReader

# With `merge_pmt_versions`, a transport stream's video remains one stream when its PID changes.
# Without `pattern_type`, FFmpeg takes `%d` in an image's name for a sequence, and assumes 25 frames a second.
DEMUXER_OPTIONS = SIZE_LIMIT_OPTIONS | {"merge_pmt_versions": "1", "pattern_type": "none"}
# Only these formats both seek reliably and stamp frames with their time in the file.
SEEKABLE_FORMATS = frozenset(("mp4", "matroska"))
VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".wmv", ".flv", ".3gp"}
)
# Converted data sets often have one row more than their video has frames.
MAX_MISSING_FRAME_COUNT = 1


def is_video_file(path: Path) -> bool:
    """Return whether `path` is named as a video."""
    return path.suffix.lower() in VIDEO_SUFFIXES


def open_video(
    source: Path | str,
    *,
    device_format: str | None = None,
    timeout_seconds: float | None = None,
    options: dict[str, str] | None = None,
) -> InputContainer:
    """Open a file, or a URL or device given as a string. Raises `InvalidInput` unless it holds decodable video.

    `device_format` names FFmpeg's input device, `timeout_seconds` limits opening and each read, and `options` are
    FFmpeg's demuxer options.
    """
    refuse_mistaken_url(source)
    if isinstance(source, Path) and source.is_dir():
        raise InvalidInput(
            f"{source} is a directory, but not one of numbered images, such as frame_000001.jpg. If it is a ROS bag, "
            "give `replay` or `label` its metadata.yaml, or one of its .mcap or .db3 files"
        )
    if isinstance(source, str) and "://" in source:
        prepare_url(source)
    location = f"file:{source}" if isinstance(source, Path) else source  # FFmpeg reads `12:30.mp4` as a URL.
    options = DEMUXER_OPTIONS | (options or {})
    try:
        container = av.open(location, format=device_format, timeout=timeout_seconds, options=options)
    except av.FFmpegError as error:
        if isinstance(source, Path):
            refuse_lfs_pointer(source)
        raise InvalidInput(f"cannot read {format_source_name(source)} as video: {error.strerror}") from None
    if all(stream.disposition & Disposition.attached_pic for stream in container.streams.video):
        problem = "no video"
    elif (decoder := get_main_stream(container).cctx) is None:
        problem = "video in a codec that cannot be decoded"
    else:
        decoder.options = dict(SIZE_LIMIT_OPTIONS)
        return container
    container.close()
    raise InvalidInput(f"{format_source_name(source)} holds {problem}")


def get_main_stream(container: InputContainer) -> av.VideoStream:
    """Return the video stream that FFmpeg ranks highest, or else the first."""
    stream = container.streams.best("video")
    return stream if isinstance(stream, av.VideoStream) else container.streams.video[0]


def get_pixel_aspect(container: InputContainer) -> float:
    """Return the displayed width of a pixel over its height in the main video stream."""
    return float(get_main_stream(container).sample_aspect_ratio or 1)


def create_reader(container: InputContainer, source: Path | str) -> VideoReader:
    """Return a reader of the main video stream of `container`, which `open_video` opened from `source`."""
    return VideoReader(container, get_main_stream(container), source)


def decode_frames(container: InputContainer, source: Path | str) -> Iterator[tuple[float, av.VideoFrame]]:
    """Yield each readable frame with its offset in seconds. Then raise `IncompleteReadError` if any was skipped."""
    reader = create_reader(container, source)
    for frame_time, frame in reader.read_timed_frames():
        yield frame_time.offset_seconds, frame
    reader.skipped_frames.raise_if_any()


def decode_due_frames(path: Path, is_due: Callable[[float], bool]) -> Iterator[tuple[float, av.VideoFrame]]:
    """Like `decode_frames`, but only the frames for which `is_due(offset)`, and of an image sequence too."""
    if is_image_sequence(path):
        sequence = ImageSequence(path)
        yield from sequence.decode_frames(is_due)
        sequence.skipped_frames.raise_if_any()
        return
    with open_video(path) as container:
        yield from ((offset, frame) for offset, frame in decode_frames(container, path) if is_due(offset))


def read_pixel_aspect(path: Path) -> float:
    """Return `get_pixel_aspect` of a file, or 1 for an image sequence."""
    if is_image_sequence(path):
        return 1
    with open_video(path) as container:
        return get_pixel_aspect(container)


def read_duration(path: Path) -> float | None:
    """Return the duration in seconds that the file's header gives, or None if it gives none."""
    if is_image_sequence(path):
        return ImageSequence(path).duration_seconds
    with open_video(path) as container:
        return container.duration / av.time_base if container.duration else None


def read_samples(path: Path, layouts: Layouts, rate: float, *, includes_jpeg: bool = False) -> Iterator[Sample]:
    """Yield `rate` samples for each second of video. Then raise `IncompleteReadError` if any frame was skipped."""
    if is_image_sequence(path):
        sequence = ImageSequence(path)
        yield from sequence.read_samples(layouts, rate, includes_jpeg=includes_jpeg)
        sequence.skipped_frames.raise_if_any()
        return
    with open_video(path) as container:
        reader = create_reader(container, path)
        sampler = Sampler(rate)
        scaler = SampleScaler(layouts, get_pixel_aspect(container), includes_jpeg=includes_jpeg)
        for frame_time, frame in reader.read_timed_frames():
            if sampler.add_frame(frame_time):
                yield sampler.create_sample(frame_time.offset_seconds, scaler.convert_frame(frame))
        reader.skipped_frames.raise_if_any()


def read_span(path: Path, layouts: Layouts, rate: float, start_offset: float, end_offset: float) -> Iterator[Sample]:
    """Yield the samples from `start_offset` until `end_offset` seconds, seeking where the format allows it.

    Unreadable frames are logged as a warning. A file that ends early raises `IncompleteReadError`.
    """
    if is_image_sequence(path):
        sequence = ImageSequence(path)
        yield from sequence.read_samples(layouts, rate, start_offset, end_offset)
        sequence.skipped_frames.log_and_clear()
        return
    sampler = Sampler(rate)
    sample_count = 0
    with open_video(path) as container:
        reader = create_reader(container, path)
        scaler = SampleScaler(layouts, get_pixel_aspect(container))
        for frame_time, frame in _read_span_frames(container, reader, Span(start_offset, end_offset), rate):
            offset = frame_time.offset_seconds
            if sampler.add_frame(frame_time):
                sample_count += 1
                yield sampler.create_sample(offset, scaler.convert_frame(frame))._replace(offset=round(offset, 6))
    reader.skipped_frames.log_and_clear()
    if not sample_count:
        raise InvalidInput(f"{path} has no frame from {start_offset:g} to {end_offset:g} s")


def read_complete_span(
    path: Path, layouts: Layouts, rate: float, start_offset: float = 0, end_offset: float = math.inf
) -> Iterator[Sample]:
    """Yield the samples of a span and its last frame, with JPEGs, at offsets that count from its first frame.

    `start_offset` and the exclusive `end_offset` are rounded to the nearest frame. Raises `IncompleteReadError` after
    the samples if a frame was unreadable, or if the file does not hold the whole span.
    """
    if is_image_sequence(path):
        sequence = ImageSequence(path)
        for sample in sequence.read_samples(
            layouts, rate, start_offset, end_offset, includes_jpeg=True, includes_last_frame=True
        ):
            yield sample._replace(offset=round(sample.offset - start_offset, 6))
        sequence.skipped_frames.raise_if_any()
        return
    sampler = Sampler(rate)
    first_offset = None
    with open_video(path) as container:
        reader = create_reader(container, path)
        scaler = SampleScaler(layouts, get_pixel_aspect(container), includes_jpeg=True)
        span = Span(start_offset - reader.interval_seconds / 2, end_offset - reader.interval_seconds / 2)
        for frame_time, frame in _read_span_frames(container, reader, span, rate):
            offset = frame_time.offset_seconds
            first_offset = offset if first_offset is None else first_offset
            if is_due := sampler.add_frame(frame_time):
                yield sampler.create_sample(offset, scaler.convert_frame(frame))
    if first_offset is None:
        raise InvalidInput(f"{path} has no frame from {start_offset:g} to {end_offset:g} s")
    if not is_due:
        last_sample = sampler.create_sample(offset, scaler.convert_frame(frame))
        yield last_sample._replace(offset=round(offset - first_offset, 6))
    tolerance_seconds = (MAX_MISSING_FRAME_COUNT + 1) * reader.interval_seconds
    if first_offset > span.start_offset + tolerance_seconds or offset + tolerance_seconds < span.end_offset < math.inf:
        actual_span = f"{first_offset:.2f} to {offset + reader.interval_seconds:.2f} s"
        reader.skipped_frames.raise_if_any(
            f"{path} holds only {actual_span} of {start_offset:.2f} to {end_offset:.2f} s"
        )
    reader.skipped_frames.raise_if_any()


def _read_span_frames(
    container: InputContainer, reader: VideoReader, span: Span, rate: float
) -> Iterator[tuple[FrameTime, av.VideoFrame]]:
    """Yield frames of `span` that include those that are due at `rate`, and its last."""
    if SEEKABLE_FORMATS.intersection(container.format.name.split(",")):
        reader.select_span(span, rate)
    for frame_time, frame in reader.read_timed_frames():
        if frame_time.offset_seconds >= span.end_offset:
            return
        if frame_time.offset_seconds >= span.start_offset:
            yield frame_time, frame
