"""Time for admission control that moves only when a test advances it, so that the machine's load has no effect."""

from statecast_streaming.runtime import capacity, frame_demand, scheduler
from statecast_streaming.server.local import admission


class ManualClock:
    """Replaces `time` in the modules that measure capacity and load. `set_attribute` is like `setattr`."""

    def __init__(self, set_attribute):
        self._seconds = 0.0
        for module in (admission, capacity, frame_demand, scheduler):
            set_attribute(module, "time", self)

    def monotonic(self):
        return self._seconds

    def advance(self, seconds):
        self._seconds += seconds
