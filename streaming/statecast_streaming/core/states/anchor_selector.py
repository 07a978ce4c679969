"""Gives a second model, such as hindsight's, the inputs that live watches would compute."""

from collections.abc import Sequence
from typing import NamedTuple

from statecast_streaming.core.language import Change
from statecast_streaming.core.states.estimator import StateEstimator
from statecast_streaming.core.states.frames import EvidenceFrame, PartKey
from statecast_streaming.core.states.model_input import StateModelInput
from statecast_streaming.core.states.watch import Watch, apply_estimator
from statecast_streaming.core.states.watch_spec import WatchSpec


class AnchoredInput(NamedTuple):
    """One watch's model input for one frame."""

    part_key: PartKey
    change: Change
    """The change of the part that is being tracked."""
    model_input: StateModelInput
    anchor_number: int
    """Starts at 1, and increments after a new anchor or a discontinuity. Only inputs with one number are comparable."""


class AnchorSelector:
    """Runs a causal watch for each spec, only to select its anchors and its current part."""

    def __init__(self, estimator: StateEstimator, specs: Sequence[WatchSpec]) -> None:
        self._estimator = estimator
        self._watches = [Watch(spec, estimator) for spec in specs]
        self._contexts = {watch: watch.action_tracker.context for watch in self._watches}
        self._anchor_numbers = dict.fromkeys(self._watches, 0)

    def process_frame(self, evidence_frame: EvidenceFrame) -> list[AnchoredInput]:
        """Return the frame's input for each spec, in order, and advance the watches by that frame."""
        model_inputs = {watch: watch.action_tracker.prepare_input(evidence_frame) for watch in self._watches}
        anchored_inputs = []
        for watch, model_input in model_inputs.items():
            action_tracker = watch.action_tracker
            if action_tracker.context is not self._contexts[watch]:
                self._contexts[watch] = action_tracker.context
                self._anchor_numbers[watch] += 1
            anchored_inputs.append(
                AnchoredInput(watch.part_key, action_tracker.change, model_input, self._anchor_numbers[watch])
            )
        apply_estimator(self._estimator, model_inputs, evidence_frame.frame)
        return anchored_inputs
