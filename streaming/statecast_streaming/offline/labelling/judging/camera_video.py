"""Reads one camera's video of an episode once, and keeps a bounded part of it."""

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from statecast_proto.durations import create_duration
from statecast_proto.v1 import events_pb2 as pb
from statecast_streaming.ingest.sampling import Sample
from statecast_streaming.ingest.skipped_frames import FramesSkippedError
from statecast_streaming.offline.labelling.decoding import read_episode_samples
from statecast_streaming.offline.labelling.episodes import EpisodeVideo
from statecast_streaming.runtime.models import Models
from statecast_streaming.runtime.verification.frame_buffer import FrameBuffer, extract_usable_frame
from statecast_streaming.runtime.verification.outcomes import Judgement
from statecast_streaming.runtime.verification.verifier import BufferedFrame
from statecast_streaming.runtime.verification.windows import find_video_fault

# A longer video is not taken to be one attempt.
MAX_ATTEMPT_SECONDS = 120
MAX_FRAME_COUNT = 512


class CameraVideo:
    """Creating it reads up to `MAX_ATTEMPT_SECONDS`, and `read_samples` reads the rest. Both raise `InvalidInput`."""

    def __init__(self, models: Models, video: EpisodeVideo, rate: float) -> None:
        self.camera = video.camera
        self.frames: list[BufferedFrame] = []
        """The usable frames that have been read, evenly thinned to `MAX_FRAME_COUNT`, with the first and the last."""
        self.recent_frames = FrameBuffer()
        self.duration_seconds = 0.0
        self.is_one_attempt = True
        self.leading_samples: list[Sample] = []
        """The inspected samples up to `MAX_ATTEMPT_SECONDS`. With `is_one_attempt`, those are all."""
        self._min_frame_interval_seconds = 0.0
        self._last_quality = pb.IMAGE_QUALITY_UNSPECIFIED
        self._remaining_samples = self._decode_samples(models, video, rate)
        for sample in self._remaining_samples:
            self.leading_samples.append(sample)
            if sample.offset > MAX_ATTEMPT_SECONDS:
                self.is_one_attempt = False
                break

    def read_samples(self) -> Iterator[Sample]:
        """Yield all inspected samples. Call it at most once."""
        return chain(self.leading_samples, self._remaining_samples)

    def find_fault(self) -> Judgement | None:
        """Return why the end of what has been read cannot be judged, or None if it can."""
        state = pb.StreamState(image_quality=self._last_quality, offset=create_duration(self.duration_seconds))
        return find_video_fault(self.frames, state, max_frozen_seconds=math.inf)

    def _decode_samples(self, models: Models, video: EpisodeVideo, rate: float) -> Iterator[Sample]:
        samples = read_episode_samples(video, models.encoder.layouts, rate)
        with suppress(FramesSkippedError):  # The end was read, and skipped frames are a gap like any other.
            for sample in map(models.create_inspector().inspect, samples):
                assert sample.assessment is not None
                self.duration_seconds = sample.offset
                self._last_quality = sample.assessment.quality
                self.recent_frames.add_sample(sample)
                if frame := extract_usable_frame(sample):
                    self._add_frame(frame)
                yield sample

    def _add_frame(self, frame: BufferedFrame) -> None:
        frames = self.frames
        if len(frames) > 1 and frames[-1].offset - frames[-2].offset < self._min_frame_interval_seconds:
            frames.pop()
        if len(frames) == MAX_FRAME_COUNT:
            del frames[1::2]
            self._min_frame_interval_seconds = (frame.offset - frames[0].offset) / len(frames)
        frames.append(frame)
