"""The policy of every source for frames that cannot be read: skip them, count them, and report their offsets."""

import logging
from dataclasses import dataclass

from statecast_streaming.errors import InvalidInput

MAX_LISTED_RANGE_COUNT = 10

log = logging.getLogger(__name__)


class IncompleteReadError(InvalidInput):
    """Part of a source could not be read. Raised after the last frame that could, so those frames are valid."""


class FramesSkippedError(IncompleteReadError):
    """The source was read to its end and its last frame was readable. Only earlier frames were skipped."""


@dataclass
class _OffsetRange:
    first_seconds: float
    last_seconds: float

    def __str__(self) -> str:
        return " to ".join(dict.fromkeys(f"{seconds:.2f}" for seconds in (self.first_seconds, self.last_seconds)))


class SkippedFrames:
    """The unreadable frames of one source, in constant memory. `source_name` is what messages call the source."""

    def __init__(self, source_name: str) -> None:
        self._source_name = source_name
        self._ranges: list[_OffsetRange] = []
        self._range_count = 0
        self._is_range_open = False
        self.first_cause = ""
        self.count = 0

    def add_frame(self, offset: float, cause: str) -> None:
        """Count a frame that was skipped at `offset` seconds. Consecutive ones are reported as a range."""
        self.count += 1
        self.first_cause = self.first_cause or cause
        if not self._is_range_open:
            self._range_count += 1
        if self._range_count <= MAX_LISTED_RANGE_COUNT:
            if self._is_range_open:
                self._ranges[-1].last_seconds = offset
            else:
                self._ranges.append(_OffsetRange(offset, offset))
        self._is_range_open = True

    def end_range(self) -> None:
        """Note that a readable frame follows those skipped so far."""
        self._is_range_open = False

    def format_report(self) -> str:
        """Return one line with the source's name, the number of frames, their offsets and the first cause."""
        frames = "1 unreadable frame" if self.count == 1 else f"{self.count} unreadable frames"
        unlisted_count = self._range_count - len(self._ranges)
        offsets = ", ".join(f"{offset_range} s" for offset_range in self._ranges)
        remainder = f" and at {unlisted_count} later offsets" if unlisted_count else ""
        return f"{self._source_name}: skipped {frames} at {offsets}{remainder}: {self.first_cause}"

    def log_and_clear(self) -> None:
        """Log the report as a warning if any frame was skipped, and start a new count."""
        if self.count:
            log.warning("%s", self.format_report())
            self._ranges.clear()
            self._range_count = 0
            self._is_range_open = False
            self.first_cause = ""
            self.count = 0

    def raise_if_any(self, early_end: str = "") -> None:
        """Raise `IncompleteReadError` if any frame was skipped, or if `early_end` says why reading stopped early.

        The error is `FramesSkippedError` if the source's last frame was read.
        """
        problems = [early_end, self.format_report() if self.count else ""]
        if any(problems):
            error_type = IncompleteReadError if early_end or self._is_range_open else FramesSkippedError
            raise error_type("; ".join(filter(None, problems)))
