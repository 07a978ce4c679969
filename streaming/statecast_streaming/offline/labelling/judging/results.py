"""What one camera shows of one watch."""

from typing import NamedTuple

from statecast_streaming.runtime.verification.outcomes import Judgement


class CameraResult(NamedTuple):
    """`offset` and `confirmed_by` have a meaning only if the outcome is DONE."""

    judgement: Judgement
    offset: float = 0
    """When the change was complete, in seconds from the start of the episode."""
    confirmed_by: str = ""
