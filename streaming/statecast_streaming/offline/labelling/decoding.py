"""Decodes one camera's video of an episode."""

import math
from collections.abc import Iterator

from statecast_engines.pictures import Layouts
from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.bag_files import is_bag
from statecast_streaming.ingest.bags import read_bag_samples
from statecast_streaming.ingest.files import read_complete_span
from statecast_streaming.ingest.image_sequences import is_image_sequence
from statecast_streaming.ingest.sampling import Sample
from statecast_streaming.offline.labelling.episodes import EpisodeVideo
from statecast_streaming.offline.labelling.sources.lerobot_images import EpisodeImages, read_image_samples
from statecast_streaming.storage.recording.reader import is_recording


def read_episode_samples(video: EpisodeVideo, layouts: Layouts, rate: float) -> Iterator[Sample]:
    """Yield `rate` samples for each second of the episode, and its last frame, with JPEGs. The first is at offset 0.

    Raises `InvalidInput`, possibly after some samples, if the file is missing, damaged or shorter than the episode.
    That error is `FramesSkippedError` if the samples reach the episode's end, and only earlier frames were unreadable.
    """
    path = video.path
    if not path.exists() and not is_image_sequence(path):
        raise InvalidInput(f"{path} is missing")
    if isinstance(video, EpisodeImages):
        yield from read_image_samples(video, layouts, rate)
    elif not is_bag(path):
        end_offset = math.inf if video.end_offset is None else video.end_offset
        yield from read_complete_span(path, layouts, rate, video.start_offset, end_offset)
    elif is_recording(path):
        raise InvalidInput(f"{path} is a Statecast recording, which only `statecast replay` reads")
    else:
        yield from read_bag_samples(
            path, video.camera or None, layouts, rate, includes_jpeg=True, includes_last_frame=True
        )
