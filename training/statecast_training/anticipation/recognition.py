"""Evaluates the actions that are recognised, and enter the history, on a stream that has no watch."""

from dataclasses import dataclass, field

from statecast_streaming.core.anticipation.actions import Action
from statecast_streaming.core.states.frame_features import FrameFeatures
from statecast_streaming.core.states.frames import Frame
from statecast_streaming.core.stream import Stream
from statecast_streaming.runtime.models import Models
from statecast_training.states.augmented_clips import SAMPLE_RATE_HZ
from statecast_training.states.trials import Trial
from statecast_training.states.watch_runner import STREAM_NAME

EVALUATED_TRIAL_KINDS = ("change", "stalled", "done", "absent")


@dataclass
class RecognitionEvaluation:
    """Accumulates the actions that are recognised in each trial."""

    results: list[tuple[Trial, list[Action]]] = field(default_factory=list)

    def run_trial(self, models: Models, frame_features: FrameFeatures, trial: Trial) -> None:
        """Run a new stream on the trial's rows of `frame_features`, if its kind is in `EVALUATED_TRIAL_KINDS`."""
        if trial.kind not in EVALUATED_TRIAL_KINDS:
            return
        stream = Stream(STREAM_NAME, models.state_model)
        for offset, frame_index in zip(trial.offsets.tolist(), trial.frame_indices.tolist(), strict=True):
            stream.process_frame(Frame(offset, frame_features[frame_index]))
        self.results.append((trial, [record.action for record in stream.history.records]))

    def compute_metrics(self) -> dict[str, object]:
        """Return the counts of changes whose kind, verb, and whole action were recognised, and of false positives.

        Each change is matched with at most one action of its kind. Every unmatched action is a false positive.
        """
        changes = [(trial.change, actions) for trial, actions in self.results if trial.kind == "change"]
        matched_count = sum(any(action.kind == change.entry.kind for action in actions) for change, actions in changes)
        false_positive_count = sum(len(actions) for _, actions in self.results) - matched_count
        minutes = sum(len(trial.frame_indices) for trial, _ in self.results) / SAMPLE_RATE_HZ / 60
        return {
            "changes": len(changes),
            "kind_named": matched_count,
            "verb_named": sum(any(action.verb == change.verb for action in actions) for change, actions in changes),
            "named": sum(Action.from_change(change) in actions for change, actions in changes),
            "false_actions": false_positive_count,
            "false_a_minute": round(false_positive_count / minutes, 2) if minutes else 0,
        }
