"""Samples a camera topic of a ROS bag, or of any MCAP file with Foxglove's video."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import av

from statecast_engines.pictures import Layouts
from statecast_streaming.errors import InvalidInput, StatecastError
from statecast_streaming.ingest.bag_files import Bag, locate_bag, warn_if_part_of_bag
from statecast_streaming.ingest.bag_messages import is_camera_type, parse_message
from statecast_streaming.ingest.bag_storage import StoredMessage, Topic, open_storage
from statecast_streaming.ingest.packet_decoder import FrameContent, decode_packets
from statecast_streaming.ingest.ros_images import UnsupportedEncodingError
from statecast_streaming.ingest.sample_images import SampleScaler
from statecast_streaming.ingest.sampling import Sample, Sampler
from statecast_streaming.ingest.skipped_frames import IncompleteReadError, SkippedFrames
from statecast_streaming.ingest.timeline import SECOND_NS, FrameTime, Timeline

# A topic that starts with this many messages in an unsupported encoding is refused without reading the rest.
MAX_LEADING_UNSUPPORTED_COUNT = 30


class _TimedFrame(NamedTuple):
    time: FrameTime
    capture_ns: int | None
    content: FrameContent


def read_bag_duration(path: Path, topic: str | None) -> float:
    """Return the whole bag's duration in seconds. Raises `InvalidInput` unless `topic` selects one camera topic."""
    bag, _ = _open_topic(path, topic)
    return bag.contents.duration_ns / SECOND_NS


def read_bag_samples(
    path: Path,
    topic: str | None,
    layouts: Layouts,
    rate: float,
    *,
    includes_jpeg: bool = False,
    includes_last_frame: bool = False,
) -> Iterator[Sample]:
    """Yield `rate` samples for each second of the messages' stamps. `topic` may be None if there is only one camera.

    With `includes_last_frame`, the last frame is a sample even if it is not due. Raises `IncompleteReadError` after the
    last sample if any message was skipped.
    """
    bag, selected_topic = _open_topic(path, topic)
    warn_if_part_of_bag(path)
    sampler = Sampler(rate, origin=0)
    scaler = SampleScaler(layouts, includes_jpeg=includes_jpeg)
    skipped_frames = SkippedFrames(str(path))
    has_sample = False
    offset = 0.0
    early_end = ""
    try:
        for frame, is_last in _read_timed_frames(path, bag, selected_topic, rate):
            offset = frame.time.offset_seconds
            try:
                is_sampled = sampler.add_frame(frame.time) or (includes_last_frame and is_last)
                if isinstance(frame.content, InvalidInput):
                    raise frame.content
                images = scaler.convert_frame(frame.content()) if is_sampled else None
            except (InvalidInput, av.FFmpegError) as error:
                skipped_frames.add_frame(offset, str(error))
                is_unsupported = isinstance(error, UnsupportedEncodingError) and not has_sample
                if is_unsupported and skipped_frames.count >= MAX_LEADING_UNSUPPORTED_COUNT:
                    break
                continue
            skipped_frames.end_range()
            if images is not None:
                has_sample = True
                sample = sampler.create_sample(offset, images)
                yield sample._replace(offset=round(offset, 6), capture_ns=frame.capture_ns)
    except IncompleteReadError as error:
        early_end = f"{path} stops at {offset:.1f} s: {error}"
    except ImportError as error:
        raise _create_install_error(path) from error
    if not has_sample:
        raise InvalidInput(f"cannot read the bag {path}: {skipped_frames.first_cause or early_end}")
    skipped_frames.raise_if_any(early_end)


def _read_timed_frames(path: Path, bag: Bag, topic: Topic, rate: float) -> Iterator[tuple[_TimedFrame, bool]]:
    """Yield each frame, and whether it is the last of a topic that was read to its end."""
    timeline = Timeline(1 / rate)
    frames = decode_packets(map(parse_message, _read_stored_messages(bag, topic)), str(path))
    entries = ((stamp, (stamp.reference_ns, content)) for stamp, content in frames)
    held_frame = None
    try:
        for frame_time, (log_time_ns, content) in timeline.add_stored_frames(entries):
            capture_ns = timeline.convert_to_timestamp(frame_time.offset_ns)
            if held_frame:
                yield held_frame, False
            held_frame = _TimedFrame(frame_time, log_time_ns if capture_ns is None else capture_ns, content)
    except IncompleteReadError:
        if held_frame:
            yield held_frame, False
        raise
    if held_frame:
        yield held_frame, True


def _read_stored_messages(bag: Bag, topic: Topic) -> Iterator[StoredMessage]:
    """Open one file at a time, so that only one is decompressed on the disk. Raises `IncompleteReadError`."""
    message_count = 0
    for storage_path in bag.storage_paths:
        try:
            with open_storage(storage_path) as storage:
                for message in storage.read_messages(topic.name):
                    if is_camera_type(message.schema.message_type):
                        message_count += 1
                        yield message
        except Exception as error:  # Each storage library has errors of its own.
            raise IncompleteReadError(f"{storage_path.name} cannot be read ({error})") from error
    if message_count < topic.message_count:
        raise IncompleteReadError(
            f"it holds {message_count} of the {topic.message_count} messages that its index lists"
        )


def _open_topic(path: Path, topic_name: str | None) -> tuple[Bag, Topic]:
    try:
        bag = locate_bag(path)
        return bag, _select_topic(bag.contents.topics, topic_name)
    except ImportError as error:
        raise _create_install_error(path) from error
    except KeyError as error:
        raise InvalidInput(f"cannot read the bag {path}: its metadata lacks the key {error}") from error
    except Exception as error:  # Each storage library has errors of its own.
        raise InvalidInput(f"cannot read the bag {path}: {error}") from error


def _select_topic(topics: list[Topic], topic_name: str | None) -> Topic:
    """Return the one camera topic that `topic_name` selects, with the message count of all its channels."""
    camera_topics = [topic for topic in topics if is_camera_type(topic.message_type) and topic.message_count]
    if not camera_topics:
        raise InvalidInput("it has no topic of Image, CompressedImage, CompressedVideo or FFMPEGPacket messages")
    selected_topics = [
        topic for topic in camera_topics if topic_name is None or topic.name.lstrip("/") == topic_name.lstrip("/")
    ]
    if len({topic.name for topic in selected_topics}) != 1:
        names = ", ".join(sorted({topic.name for topic in camera_topics}))
        raise InvalidInput(f"give --topic as one of {names} (for `label`, --camera)")
    return selected_topics[0]._replace(message_count=sum(topic.message_count for topic in selected_topics))


def _create_install_error(path: Path) -> StatecastError:
    return StatecastError(f"{path} looks like a ROS bag; to read it, install Statecast's [ros] extra")
