"""When the scene changed and settled, as of each recent frame."""

from bisect import bisect_left, bisect_right
from collections import deque
from typing import NamedTuple

from statecast_streaming.core.states.frames import Frame

SETTLED_SECONDS = 0.7
"""The time without a change after which the scene has settled: three frames at the default rate."""
# Over two minutes at the default rate, which covers a request's window and its timeout.
MAX_FRAME_COUNT = 1024


class SceneState(NamedTuple):
    """The scene as of one usable frame. Offsets are media time in seconds."""

    offset: float
    capture_ns: int | None
    change_offset: float
    """The latest frame that showed something new."""
    minor_change_offset: float
    """The same, at a threshold that noise can also reach."""

    @property
    def is_settled(self) -> bool:
        """Whether nothing new has appeared for `SETTLED_SECONDS`."""
        return self.offset - self.change_offset >= SETTLED_SECONDS


class SceneTimeline:
    """The `SceneState` of the latest `MAX_FRAME_COUNT` frames."""

    def __init__(self) -> None:
        self.settled_change_offset = 0.0
        """The latest change after which the scene settled, even if it has changed again since."""
        self._states: deque[SceneState] = deque(maxlen=MAX_FRAME_COUNT)

    @property
    def latest(self) -> SceneState:
        """The state of the latest frame. There must have been one."""
        return self._states[-1]

    def add_frame(self, frame: Frame, *, has_change: bool, has_minor_change: bool) -> None:
        """Append a frame. The first one counts as a change."""
        is_change = has_change or not self._states
        change_offset = frame.offset if is_change else self.latest.change_offset
        minor_change_offset = frame.offset if is_change or has_minor_change else self.latest.minor_change_offset
        self._states.append(SceneState(frame.offset, frame.capture_ns, change_offset, minor_change_offset))
        if self.latest.is_settled:
            self.settled_change_offset = change_offset

    def find_state(self, offset: float) -> SceneState | None:
        """Return the state of the first frame at or after `offset`, or None if that is outside the timeline."""
        if not self._states or not self._states[0].offset <= offset <= self.latest.offset:
            return None
        return self._states[bisect_left(self._states, offset, key=lambda state: state.offset)]

    def find_next_change(self, offset: float) -> float:
        """Return the offset of the first change after `offset`, or `offset` if there is none."""
        index = bisect_right(self._states, offset, key=lambda state: state.change_offset)
        return self._states[index].change_offset if index < len(self._states) else offset
