"""Selects the frames from which an outcome is judged, and detects video that cannot be judged."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from statecast_proto.durations import seconds_of
from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.core.states.video_health import MIN_REPORTED_UNUSABLE_SECONDS
from statecast_streaming.runtime.verification.keyframes import is_video_still
from statecast_streaming.runtime.verification.outcomes import Judgement
from statecast_streaming.runtime.verification.verifier import BufferedFrame

DEFAULT_LOOK_BACK_SECONDS = 20


class BufferedVideo(NamedTuple):
    """A copy of a stream's frame buffer, and the stream's state at the same moment."""

    frames: list[BufferedFrame]
    """The usable frames, oldest first. Empty without a verifier."""
    continuous_since_offset: float
    """The frames from this offset on show one scene, with no gap or cut."""
    state: pb.StreamState


@dataclass(frozen=True)
class Window:
    """Continuous video of one scene, from the start of an attempt to the present."""

    frames: Sequence[BufferedFrame]
    """Oldest first. There is at least one."""
    is_still: bool = False
    """Nothing visibly moves in it."""
    follows_break: bool = False
    """Earlier frames of the attempt were left out, because a gap or a scene cut follows them."""


def select_window(frames: Sequence[BufferedFrame], look_back_seconds: float, continuous_since_offset: float) -> Window:
    """Return the last `look_back_seconds` of `frames`, which must not be empty. It decodes them, and so blocks."""
    attempt_frames = [frame for frame in frames if frames[-1].offset - frame.offset <= look_back_seconds]
    continuous_frames = [frame for frame in attempt_frames if frame.offset >= continuous_since_offset] or [frames[-1]]
    return Window(
        continuous_frames,
        is_still=is_video_still(continuous_frames),
        follows_break=len(continuous_frames) < len(attempt_frames),
    )


def find_video_fault(
    frames: Sequence[BufferedFrame], state: pb.StreamState, max_frozen_seconds: float
) -> Judgement | None:
    """Return why the last of a stream's usable `frames` does not show the moment of `state`, or None if it does."""
    if state.image_quality not in (pb.IMAGE_QUALITY_UNSPECIFIED, pb.IMAGE_QUALITY_USABLE):
        is_brief = frames and seconds_of(state.offset) - frames[-1].offset <= MIN_REPORTED_UNUSABLE_SECONDS
        if not is_brief:
            quality = pb.ImageQuality.Name(state.image_quality).removeprefix("IMAGE_QUALITY_")
            return Judgement(api.REASON_CODE_VIDEO_UNUSABLE, f"the image is {quality.replace('_', ' ').lower()}")
    if not frames:
        return Judgement(api.REASON_CODE_NO_VIDEO, "the stream has no video")
    frozen_seconds = seconds_of(state.frozen_duration)
    if frozen_seconds > max_frozen_seconds:
        reason = f"the video is frozen: identical for {frozen_seconds:.1f} s; max_frame_age is {max_frozen_seconds:g} s"
        return Judgement(api.REASON_CODE_VIDEO_FROZEN, reason)
    return None
