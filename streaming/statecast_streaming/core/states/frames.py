"""The core's video input."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1.storage_pb2 import ImageAssessment
from statecast_streaming.core.states.estimator import StatePrediction
from statecast_streaming.core.states.frame_features import FrameFeatures

type PartKey = tuple[str, int]
"""A watch's id, and the index of a part of its instruction."""


@dataclass(frozen=True)
class Frame:
    """One sampled frame. `offset` is media time in seconds, and `capture_ns` is on the sender's clock."""

    offset: float
    frame_features: FrameFeatures
    capture_ns: int | None = None
    assessment: ImageAssessment = field(default_factory=ImageAssessment)
    """Empty if the pixels are not available, as in recording format 1. Such a frame counts as usable."""
    is_discontinuous: bool = False
    """A break of unknown duration lies between the previous frame and this one."""
    predictions: Mapping[PartKey, StatePrediction] = field(default_factory=dict)
    """Hindsight's predictions, which replace those of the causal estimator."""

    @property
    def quality(self) -> pb.ImageQuality.ValueType:
        """The assessed image quality, or USABLE if there is no assessment."""
        return self.assessment.quality or pb.IMAGE_QUALITY_USABLE


class EvidenceFrame(NamedTuple):
    """A frame that watches may use, and what lies between it and the previous such frame."""

    frame: Frame
    discontinuity: pb.Discontinuity.ValueType = pb.DISCONTINUITY_UNSPECIFIED
    before_lighting_change: FrameFeatures | None = None
    """The same view just before the lighting changed, if it did."""
