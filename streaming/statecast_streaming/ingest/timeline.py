"""The timestamp policy of every source: turns frame timestamps into offsets that only increase.

| timestamps | offsets |
| --- | --- |
| step forward, and continue from there | follow them, so that a gap stays a gap |
| step back, or forward by over a year, and continue from there | advance by one frame, which is marked discontinuous |
| are missing or stuck, or jump and then return | are estimated, and later offsets are unaffected |
| repeat, or arrive slightly out of order | none: the frame is dropped |

A stored source looks ahead to tell a lasting step from an outlier. A live one cannot, so the first frame after a jump
gets an estimated offset, and the frame after it decides. That frame then carries the gap or the discontinuity.
"""

import statistics
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

SECOND_NS = 10**9
# A longer forward step needs support from the reference clock, the previous step or the next frame.
MAX_UNCONFIRMED_STEP_NS = SECOND_NS
# A longer forward step is a clock being set, as from 1970 to today.
MAX_GAP_NS = 365 * 86_400 * SECOND_NS
# A shorter step of the reference clock may be only a delay in transport or analysis.
MIN_REFERENCE_GAP_NS = 3 * SECOND_NS
MAX_REORDER_NS = SECOND_NS // 2
MAX_B_FRAME_REORDER_NS = 2 * SECOND_NS
MAX_REPEAT_COUNT = 8
LOOKAHEAD_FRAME_COUNT = 5
STEP_HISTORY_LENGTH = 9


class FrameStamp(NamedTuple):
    """What a source says about a frame's time, in nanoseconds."""

    timestamp_ns: int | None
    """The frame's timestamp, or None if it has none."""
    reference_ns: int | None = None
    """A second clock, if there is one: the time of arrival, or a bag's log time."""


class FrameTime(NamedTuple):
    """A frame's position on a `Timeline`."""

    offset_ns: int
    """Time since the first frame. Greater than that of every earlier frame."""
    is_discontinuous: bool = False
    """A break of unknown duration precedes this frame."""
    is_estimated: bool = False
    """The frame's timestamp was not used."""
    is_unconfirmed: bool = False
    """The timestamp jumped, and only the next frame can tell whether it is an outlier."""

    @property
    def offset_seconds(self) -> float:
        """`offset_ns` in seconds."""
        return self.offset_ns / SECOND_NS


class _Anchor(NamedTuple):
    timestamp_ns: int
    offset_ns: int

    def convert_to_offset(self, timestamp_ns: int) -> int:
        return self.offset_ns + timestamp_ns - self.timestamp_ns


class Timeline:
    """Assigns offsets to the frames of one source, in order. Not thread-safe.

    `default_interval_seconds` is the frame interval that is assumed until one has been observed. If `is_subsampled`,
    frames are left out, so the steps between earlier ones are not taken for that interval.
    """

    def __init__(self, default_interval_seconds: float, *, is_subsampled: bool = False) -> None:
        self._default_interval_ns = round(default_interval_seconds * SECOND_NS)
        self._steps_ns: deque[int] = deque(maxlen=0 if is_subsampled else STEP_HISTORY_LENGTH)
        self._anchor: _Anchor | None = None  # The latest frame whose timestamp was used.
        self._unconfirmed_jump: _Anchor | None = None
        self._offset_ns = 0
        self._reference_ns: int | None = None
        self._previous_timestamp_ns: int | None = None
        self._frame_count = 0
        self._repeat_count = 0

    def convert_to_offset(self, timestamp_ns: int) -> int | None:
        """Return the offset of `timestamp_ns` on the source's current clock, or None if no frame has had one."""
        return self._anchor.convert_to_offset(timestamp_ns) if self._anchor else None

    def convert_to_timestamp(self, offset_ns: int) -> int | None:
        """Return the timestamp of `offset_ns` on the source's current clock, or None if no frame has had one."""
        return self._anchor.timestamp_ns + offset_ns - self._anchor.offset_ns if self._anchor else None

    def add_frame(self, stamp: FrameStamp, upcoming: Sequence[FrameStamp] | None = None) -> FrameTime | None:
        """Return the next frame's time, or None if it is to be dropped.

        `upcoming` holds the stamps of the frames that follow. It is None for a live source, and empty for the last
        frame of a stored one.
        """
        frame_time = self._compute_frame_time(stamp, upcoming)
        self._previous_timestamp_ns = stamp.timestamp_ns
        if frame_time is not None:
            self._offset_ns = frame_time.offset_ns
            self._reference_ns = stamp.reference_ns
            self._frame_count += 1
        return frame_time

    def add_stored_frames[Frame](self, frames: Iterable[tuple[FrameStamp, Frame]]) -> Iterator[tuple[FrameTime, Frame]]:
        """Yield each frame that is not dropped, with its time. An error from `frames` is raised after the last."""
        window: deque[tuple[FrameStamp, Frame]] = deque()

        def drain_window(remaining_count: int) -> Iterator[tuple[FrameTime, Frame]]:
            while len(window) > remaining_count:
                stamp, frame = window.popleft()
                if frame_time := self.add_frame(stamp, [upcoming_stamp for upcoming_stamp, _ in window]):
                    yield frame_time, frame

        try:
            for entry in frames:
                window.append(entry)
                yield from drain_window(LOOKAHEAD_FRAME_COUNT)
        except Exception:
            yield from drain_window(0)
            raise
        yield from drain_window(0)

    def _compute_frame_time(self, stamp: FrameStamp, upcoming: Sequence[FrameStamp] | None) -> FrameTime | None:
        timestamp_ns = stamp.timestamp_ns
        is_repeated = timestamp_ns == self._previous_timestamp_ns
        is_stuck = is_repeated and (timestamp_ns == 0 or bool(upcoming and upcoming[0].timestamp_ns == timestamp_ns))
        if timestamp_ns is None or is_stuck:
            return self._estimate_frame_time(stamp, upcoming)
        if self._anchor is None:
            return self._set_anchor(timestamp_ns, self._estimate_frame_time(stamp, upcoming).offset_ns)
        if is_repeated:
            return self._drop_unless_stuck(stamp, upcoming)
        if upcoming and self._is_outlier(stamp, timestamp_ns, self._anchor, upcoming):
            return self._estimate_frame_time(stamp, upcoming)

        jump = self._unconfirmed_jump
        self._unconfirmed_jump = None
        if jump and 0 < timestamp_ns - jump.timestamp_ns < abs(timestamp_ns - self._anchor.timestamp_ns):
            return self._confirm_jump(timestamp_ns, self._anchor, jump)

        step_ns = self._anchor.convert_to_offset(timestamp_ns) - self._offset_ns
        last_step_ns = self._steps_ns[-1] if self._steps_ns else 0
        if 0 < step_ns <= max(MAX_UNCONFIRMED_STEP_NS, 2 * last_step_ns, 2 * self._get_reference_step(stamp)):
            return self._follow_timestamp(timestamp_ns, self._anchor)
        lag_ns = self._anchor.timestamp_ns - timestamp_ns
        if step_ns <= 0 and lag_ns < 0:  # The clock resumed behind the estimated offsets, as after a paused simulation.
            return self._set_anchor(timestamp_ns, self._estimate_frame_time(stamp, None).offset_ns)
        if 0 <= lag_ns < max(MAX_REORDER_NS, min(last_step_ns, MAX_B_FRAME_REORDER_NS)):
            return self._drop_unless_stuck(stamp, upcoming)
        return self._handle_jump(stamp, timestamp_ns, self._anchor, upcoming)

    def _handle_jump(
        self, stamp: FrameStamp, timestamp_ns: int, anchor: _Anchor, upcoming: Sequence[FrameStamp] | None
    ) -> FrameTime:
        estimate = self._estimate_frame_time(stamp, None)
        has_reference = stamp.reference_ns is not None
        is_gap = 0 < timestamp_ns - anchor.timestamp_ns <= MAX_GAP_NS
        if upcoming is None or (not upcoming and (has_reference or not is_gap)):
            self._unconfirmed_jump = _Anchor(timestamp_ns, estimate.offset_ns)
            return estimate._replace(is_unconfirmed=True)
        if self._frame_count == 1 and (has_reference or not is_gap):  # The first frame was the outlier.
            return self._set_anchor(timestamp_ns, self._estimate_step(stamp, upcoming))
        if is_gap:
            return self._follow_timestamp(timestamp_ns, anchor)
        return self._set_anchor(timestamp_ns, estimate.offset_ns)._replace(is_discontinuous=True)

    def _confirm_jump(self, timestamp_ns: int, anchor: _Anchor, jump: _Anchor) -> FrameTime:
        is_gap = 0 < jump.timestamp_ns - anchor.timestamp_ns <= MAX_GAP_NS
        jump_offset_ns = anchor.convert_to_offset(jump.timestamp_ns) if is_gap else jump.offset_ns
        step_ns = timestamp_ns - jump.timestamp_ns
        self._steps_ns.append(step_ns)
        offset_ns = max(jump_offset_ns, self._offset_ns) + (step_ns if step_ns <= MAX_GAP_NS else 1)
        return self._set_anchor(timestamp_ns, offset_ns)._replace(is_discontinuous=not is_gap or step_ns > MAX_GAP_NS)

    def _follow_timestamp(self, timestamp_ns: int, anchor: _Anchor) -> FrameTime:
        if anchor.offset_ns == self._offset_ns:  # Otherwise the step spans estimated frames.
            self._steps_ns.append(timestamp_ns - anchor.timestamp_ns)
        return self._set_anchor(timestamp_ns, anchor.convert_to_offset(timestamp_ns))

    def _set_anchor(self, timestamp_ns: int, offset_ns: int) -> FrameTime:
        self._anchor = _Anchor(timestamp_ns, offset_ns)
        self._repeat_count = 0
        return FrameTime(offset_ns)

    def _drop_unless_stuck(self, stamp: FrameStamp, upcoming: Sequence[FrameStamp] | None) -> FrameTime | None:
        # Timestamps that are behind but advancing will catch up, so they do not count as repeats.
        if (stamp.timestamp_ns or 0) <= (self._previous_timestamp_ns or 0):
            self._repeat_count += 1
        return self._estimate_frame_time(stamp, upcoming) if self._repeat_count > MAX_REPEAT_COUNT else None

    def _is_outlier(
        self, stamp: FrameStamp, timestamp_ns: int, anchor: _Anchor, upcoming: Sequence[FrameStamp]
    ) -> bool:
        """Return whether the timestamps that follow go back to the clock of `anchor`."""
        last_ns = anchor.timestamp_ns + self._offset_ns - anchor.offset_ns
        timestamps_ns = [later.timestamp_ns for later in upcoming if later.timestamp_ns is not None]
        if timestamp_ns > last_ns:
            is_overtaken = any(last_ns < later_ns < timestamp_ns for later_ns in timestamps_ns)
            # After an ordinary step, it is the later frame that is the outlier.
            return is_overtaken and timestamp_ns - last_ns > 1.5 * self._estimate_step(stamp, upcoming)
        return any(
            later_ns > last_ns and later_ns - earlier_ns > last_ns - timestamp_ns
            for earlier_ns, later_ns in pairwise([timestamp_ns, *timestamps_ns])
        )

    def _estimate_frame_time(self, stamp: FrameStamp, upcoming: Sequence[FrameStamp] | None) -> FrameTime:
        if self._frame_count == 0:
            return FrameTime(0, is_estimated=True)
        step_ns = self._estimate_step(stamp, upcoming or ())
        # Interpolation towards the next valid timestamp is exact at a constant frame rate. It must not span a gap.
        for step_count, later in enumerate(upcoming or (), start=2):
            if self._anchor and later.timestamp_ns is not None:
                interpolated_step_ns = (
                    self._anchor.convert_to_offset(later.timestamp_ns) - self._offset_ns
                ) // step_count
                if step_ns // 2 < interpolated_step_ns < min(2 * step_ns, MAX_UNCONFIRMED_STEP_NS):
                    return FrameTime(self._offset_ns + interpolated_step_ns, is_estimated=True)
        return FrameTime(self._offset_ns + step_ns, is_estimated=True)

    def _estimate_step(self, stamp: FrameStamp, upcoming: Sequence[FrameStamp]) -> int:
        reference_step_ns = self._get_reference_step(stamp)
        if reference_step_ns >= MIN_REFERENCE_GAP_NS:
            return reference_step_ns
        steps_ns = self._steps_ns or [
            later.timestamp_ns - earlier.timestamp_ns
            for earlier, later in pairwise(upcoming)
            if earlier.timestamp_ns is not None and later.timestamp_ns is not None
            if later.timestamp_ns > earlier.timestamp_ns
        ]
        if steps_ns:
            return min(statistics.median_low(steps_ns), MAX_UNCONFIRMED_STEP_NS)
        return reference_step_ns or self._default_interval_ns

    def _get_reference_step(self, stamp: FrameStamp) -> int:
        if stamp.reference_ns is None or self._reference_ns is None:
            return 0
        return max(0, stamp.reference_ns - self._reference_ns)
