"""The interface between a stream and the model that estimates object states.

To try another model, implement `StateEstimator` and pass it to `Stream`. `StateModel` is the shipped implementation.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from statecast_engines.engine import Float32Array
from statecast_engines.pictures import Features
from statecast_streaming.core.language import Change
from statecast_streaming.core.states.frame_features import FrameFeatures
from statecast_streaming.core.states.model_input import StateModelInput
from statecast_streaming.core.states.query import WatchQuery


class StatePrediction(NamedTuple):
    """An estimator's output for one frame and one watch."""

    phase_probabilities: Float32Array
    """Indexed by the constants of `phases`. They sum to 1."""
    progress: float
    """The completed fraction of the change, from 0 to 1."""
    stale_anchor_probability: float
    """The probability that the object is in its initial state, and the anchor does not show it in that state."""
    attention: Float32Array
    """A weight for each patch, from which the object's region is computed."""


class SceneThresholds(NamedTuple):
    """Minimum values of `compute_scene_similarity`. They depend on the encoder and on the patch descriptors."""

    overlap: float = 0.45
    """Enough of an anchor is in view to compare the frame with it."""
    same_scene: float = 0.55
    """Consecutive frames of a moving camera."""
    same_view: float = 0.7
    """The camera is back where it was, and not in a scene that only resembles that one."""


class StateEstimator[Context = Any](Protocol):
    """Predicts the phase of changes, frame by frame and causally.

    All streams share one estimator, from any thread, so it keeps no state about a stream. What it retains of earlier
    frames is in a `Context`, which the caller stores and never inspects.
    """

    @property
    def vocabulary(self) -> Mapping[Change, WatchQuery]:
        """The changes that are recognised when no watch is set. It may be empty."""

    @property
    def scene_thresholds(self) -> SceneThresholds:
        """The thresholds that suit the descriptors of `project_features`."""

    def project_features(self, encoder_features: Features) -> FrameFeatures:
        """Return the features of a frame that all watches share."""

    def create_context(self, change: Change | None = None) -> Context:
        """Return a context with no frames, for one anchor. `change` is None if the object is not known."""

    def predict_states(
        self, offset: float, model_inputs: Sequence[StateModelInput], contexts: Sequence[Context]
    ) -> list[StatePrediction]:
        """Return a prediction for each input of the frame at `offset` seconds, and add it to its context.

        The sequences have equal lengths, and may be empty.
        """
