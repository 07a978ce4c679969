"""The evidence that makes an END a completion."""

import math
from dataclasses import dataclass

from statecast_streaming.core.verification.scene_timeline import SceneState


@dataclass
class SceneEvidence:
    """What one span of continuous video has shown of an unfinished action. Offsets are media time in seconds."""

    start_offset: float
    break_offset: float = math.inf
    """The first frame after the span."""
    unfinished_offset: float = math.inf
    """The first frame in which a verdict said unfinished."""
    absent_offset: float = math.inf
    """The first frame in which a verdict said absent."""
    estimated_unfinished_offset: float = math.inf
    """The first frame in which the estimator said unfinished."""
    proposal_offset: float = -math.inf
    """The latest frame in which the estimator newly said END."""

    def is_witnessed(self, scene: SceneState, *, accepts_absence: bool) -> bool:
        """Return whether the scene was seen unfinished, and changed between then and `scene`.

        With `accepts_absence`, an absent object counts as unfinished.
        """
        offsets = [self.unfinished_offset]
        if self.unfinished_offset == math.inf:
            offsets.append(self.estimated_unfinished_offset)
        if accepts_absence:
            offsets.append(self.absent_offset)
        if scene.change_offset > min(offsets):
            return True
        # A minor change is enough if the estimator saw it too, as it can for a taught watch.
        has_minor_change = scene.minor_change_offset > self.estimated_unfinished_offset
        return has_minor_change and self.estimated_unfinished_offset < self.proposal_offset <= scene.offset
