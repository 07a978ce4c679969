"""What the cameras of a playback server show at each time. Times are in seconds."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping

from statecast_proto.v1 import playback_pb2 as control
from statecast_streaming.core.language import Change
from statecast_streaming.core.states.phases import INITIAL

# As a stream's name, it stands for every stream that has no track of its own.
ALL_STREAMS = ""

type CameraState = control.CameraState.ValueType
type Scene = Mapping[Change, int]
"""The phase that one frame shows for each scripted change, as a constant of `phases`."""


def get_phase(scene: Scene, change: Change) -> int:
    """Return the phase of `change`. One that is not scripted has not started."""
    return scene.get(change, INITIAL)


class Track[Value]:
    """A step function of time: each value holds from its key's time until the next key's."""

    def __init__(self) -> None:
        self._times: list[float] = []
        self._values: list[Value] = []

    @property
    def end_time(self) -> float:
        """The time of the last key, or 0 if there is none."""
        return self._times[-1] if self._times else 0

    def set_value(self, time: float, value: Value) -> None:
        """Make `value` hold from `time` on, in place of all keys from `time` on."""
        self.remove_keys(time)
        self._times.append(time)
        self._values.append(value)

    def remove_keys(self, start_time: float) -> None:
        """Remove the keys from `start_time` on."""
        index = bisect_left(self._times, start_time)
        del self._times[index:]
        del self._values[index:]

    def get_value(self, time: float) -> Value | None:
        """Return the value at `time`, or None before the first key."""
        index = bisect_right(self._times, time)
        return self._values[index - 1] if index else None

    def find_next_key(self, time: float) -> float:
        """Return the time of the first key after `time`, or infinity."""
        index = bisect_right(self._times, time)
        return self._times[index] if index < len(self._times) else math.inf


class Script:
    """A track of phases for each stream and change, and a track of states for each stream's camera."""

    def __init__(self) -> None:
        self._phase_tracks: dict[str, dict[Change, Track[int]]] = {}
        self._camera_tracks: dict[str, Track[CameraState]] = {}

    @property
    def end_time(self) -> float:
        """The time of the last key of any track, or 0."""
        return max((track.end_time for track in self._list_tracks()), default=0)

    def get_phase_track(self, stream_name: str, change: Change) -> Track[int]:
        """Return the track of `change`, which is created if necessary."""
        return self._phase_tracks.setdefault(stream_name, {}).setdefault(change, Track())

    def get_camera_track(self, stream_name: str) -> Track[CameraState]:
        """Return the track of a camera, which is created if necessary."""
        return self._camera_tracks.setdefault(stream_name, Track())

    def build_scene(self, stream_name: str, time: float) -> Scene:
        """Return what the stream shows at `time`."""
        return {
            change: phase
            for name in (ALL_STREAMS, stream_name)
            for change, track in self._phase_tracks.get(name, {}).items()
            if (phase := track.get_value(time)) is not None
        }

    def get_camera_state(self, stream_name: str, time: float) -> CameraState:
        """Return the state of the stream's camera at `time`, which is UNSPECIFIED before any key."""
        track = self._camera_tracks.get(stream_name) or self._camera_tracks.get(ALL_STREAMS)
        return (track and track.get_value(time)) or control.CAMERA_STATE_UNSPECIFIED

    def find_next_key(self, time: float) -> float:
        """Return the time of the first key of any track after `time`, or infinity."""
        return min((track.find_next_key(time) for track in self._list_tracks()), default=math.inf)

    def _list_tracks(self) -> Iterable[Track[int] | Track[CameraState]]:
        yield from self._camera_tracks.values()
        for tracks in self._phase_tracks.values():
            yield from tracks.values()
