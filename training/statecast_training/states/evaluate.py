"""Evaluates a state model on the trials of labelled clips, beside two baselines."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from rich.progress import Progress

from statecast_engines.encoder import Encoder
from statecast_engines.engine import Array
from statecast_engines.pictures import Features
from statecast_streaming.core.states.demonstrations import Demonstrations
from statecast_streaming.core.states.frame_features import FrameFeatures, PatchProbes
from statecast_streaming.core.states.phases import INITIAL
from statecast_streaming.core.states.state_model import StateModel
from statecast_streaming.offline.hindsight import load_hindsight_network
from statecast_streaming.runtime.models import Models
from statecast_training.anticipation.recognition import RecognitionEvaluation
from statecast_training.states.augmented_clips import AugmentedClip, select_frames
from statecast_training.states.clips import Clip
from statecast_training.states.cues import compute_prompt_scores
from statecast_training.states.episodes import build_demonstrations
from statecast_training.states.labelling import PseudoLabeller
from statecast_training.states.loading import load_augmented_clips, prepare_queries
from statecast_training.states.trial_metrics import (
    TrialResult,
    compute_latency_metrics,
    compute_phase_calibration_error,
    compute_trial_metrics,
)
from statecast_training.states.trials import Trial, generate_trials
from statecast_training.states.watch_runner import (
    PhasePredictions,
    build_watch_spec,
    run_watch,
    run_watch_in_hindsight,
)

# The `clock` baseline predicts TRANSITIONING from the first of these offsets, and END from the second.
CLOCK_BOUNDARIES_SECONDS = (5, 10)


class StateEvaluation:
    """Accumulates the trial results of each method, from one model or from one model for each fold.

    The methods are `words` (a watch given only its text), `taught` (also given a demonstration from the same scene),
    `hindsight` (the bidirectional network), `pseudo-labels`, `no watch` (recognition), and the baselines `best prompt`
    (the most similar state description) and `clock` (elapsed time alone).
    """

    def __init__(self) -> None:
        self._results_by_method: dict[str, list[TrialResult]] = defaultdict(list)
        self._probabilities_by_method: dict[str, list[tuple[Trial, Array]]] = defaultdict(list)
        self._recognition = RecognitionEvaluation()

    def add_clips(
        self, models: Models, clips: Sequence[Clip], progress: Progress, labeller: PseudoLabeller | None = None
    ) -> None:
        """Run every applicable method on the trials of `clips`. The method `pseudo-labels` needs a `labeller`."""
        state_model = models.state_model
        original_clips = load_augmented_clips(clips, 1, models.encoder, progress)
        get_query = prepare_queries(clips, models.encoder)
        hindsight_network = load_hindsight_network(state_model)
        demonstrations_by_clip = _assign_demonstrations(original_clips, state_model.patch_probes)
        for trial_input in _generate_trial_inputs(original_clips, state_model, progress):
            trial = trial_input.trial
            spec = build_watch_spec(trial.change, get_query(trial.change))
            frames = trial_input.select_projected_frames()
            self._add_predictions("words", trial, run_watch(state_model, spec, frames))
            demonstrations = demonstrations_by_clip.get(trial_input.source)
            if demonstrations and trial.kind != "inverse":
                taught_spec = replace(spec, query=replace(spec.query, demonstrations=demonstrations))
                self._add_predictions("taught", trial, run_watch(state_model, taught_spec, frames))
            if hindsight_network:
                encoded_frames = trial_input.select_encoded_frames()
                predictions = run_watch_in_hindsight(state_model, hindsight_network, spec, encoded_frames)
                self._add_predictions("hindsight", trial, predictions)
            self._recognition.run_trial(models, trial_input.frame_features, trial)
            if labeller:
                trial_features = select_frames(trial_input.encoder_features, trial.frame_indices)
                scores = labeller.scorer.score_frames(spec, trial.offsets, trial_features)
                self._add_phases("pseudo-labels", trial, labeller.label_frames(scores, trial.change))
            embeddings = trial_input.frame_features.embedding[trial.frame_indices]
            prompt_scores = compute_prompt_scores(embeddings, spec, models.encoder)
            self._add_phases("best prompt", trial, INITIAL + prompt_scores.argmax(1))
            self._add_phases("clock", trial, INITIAL + np.digitize(trial.offsets, CLOCK_BOUNDARIES_SECONDS))

    def compute_metrics(self) -> dict[str, dict[str, object]]:
        """Return each method's metrics on all clips that have been added."""
        metrics_by_method = {
            method: compute_trial_metrics(results) | compute_latency_metrics(results)
            for method, results in self._results_by_method.items()
        }
        for method, probabilities in self._probabilities_by_method.items():
            metrics_by_method[method]["calibration_error"] = compute_phase_calibration_error(probabilities)
        return metrics_by_method | {"no watch": self._recognition.compute_metrics()}

    def _add_phases(self, method: str, trial: Trial, phases: Array) -> None:
        self._results_by_method[method].append((trial, phases.tolist()))

    def _add_predictions(self, method: str, trial: Trial, predictions: PhasePredictions) -> None:
        self._results_by_method[method].append((trial, predictions.phases))
        self._probabilities_by_method[method].append((trial, predictions.probabilities))


def run_text_only_trials(
    state_model: StateModel, augmented_clips: Sequence[AugmentedClip], encoder: Encoder, progress: Progress
) -> list[TrialResult]:
    """Return the results of the method `words` alone, which is much faster than a `StateEvaluation`."""
    get_query = prepare_queries([augmented.clip for augmented in augmented_clips], encoder)
    results: list[TrialResult] = []
    for trial_input in _generate_trial_inputs(augmented_clips, state_model, progress):
        trial = trial_input.trial
        spec = build_watch_spec(trial.change, get_query(trial.change))
        results.append((trial, run_watch(state_model, spec, trial_input.select_projected_frames()).phases))
    return results


class _TrialInput(NamedTuple):
    """A trial, with the features of all frames of the clip that it was made from."""

    trial: Trial
    source: AugmentedClip
    encoder_features: Features
    frame_features: FrameFeatures

    def select_encoded_frames(self) -> Iterator[tuple[float, Features]]:
        return ((offset, select_frames(self.encoder_features, index)) for offset, index in self._get_steps())

    def select_projected_frames(self) -> list[tuple[float, FrameFeatures]]:
        return [(offset, self.frame_features[index]) for offset, index in self._get_steps()]

    def _get_steps(self) -> Iterator[tuple[float, int]]:
        return zip(self.trial.offsets.tolist(), self.trial.frame_indices.tolist(), strict=True)


def _generate_trial_inputs(
    augmented_clips: Sequence[AugmentedClip], state_model: StateModel, progress: Progress
) -> Iterator[_TrialInput]:
    rng = np.random.default_rng(0)
    for augmented in progress.track(augmented_clips, description="Scoring"):
        encoder_features = augmented.load_features()
        frame_features = state_model.project_features(encoder_features)
        for trial in generate_trials(augmented, rng):
            yield _TrialInput(trial, augmented, encoder_features, frame_features)


def _assign_demonstrations(
    augmented_clips: Sequence[AugmentedClip], patch_probes: PatchProbes
) -> dict[AugmentedClip, Demonstrations]:
    """The first whole change of each scene is the demonstration for the scene's later clips."""
    demonstrations_by_scene: dict[str, Demonstrations] = {}
    demonstrations_by_clip = {}
    for augmented in augmented_clips:
        scene = augmented.clip.scene
        if scene in demonstrations_by_scene:
            demonstrations_by_clip[augmented] = demonstrations_by_scene[scene]
        elif scene and augmented.shows_whole_change:
            demonstrations_by_scene[scene] = build_demonstrations(augmented, patch_probes)
    return demonstrations_by_clip
