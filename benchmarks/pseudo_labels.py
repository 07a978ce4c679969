"""Trains models on DATA/unlabelled with no labelled times, and scores them and their pseudo-labels on DATA/clips.

Each result is a line of JSON.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import typer
from rich.progress import Progress

from statecast_engines.encoder import Encoder
from statecast_engines.engine import Array
from statecast_engines.formats.state_file import StateFile
from statecast_engines.loading.engine_selection import open_encoder
from statecast_streaming.core.states.phases import INITIAL
from statecast_streaming.core.states.state_model import StateModel
from statecast_streaming.core.states.watch_spec import WatchSpec
from statecast_streaming.offline.hindsight import require_hindsight_network
from statecast_streaming.runtime.compilation import compile_state_model
from statecast_streaming.storage.tables import read_table
from statecast_training.data.footage.sources import VideoSources, read_sources
from statecast_training.release.state_clips import MODEL_LABELS_PATH
from statecast_training.states.augmented_clips import AugmentedClip, select_frames
from statecast_training.states.clips import LABEL_COLUMNS, read_clips
from statecast_training.states.evaluate import run_text_only_trials
from statecast_training.states.fine_tuning import FineTuningConfig, restore_labeller, train_on_sources
from statecast_training.states.labelling import PseudoLabeller
from statecast_training.states.loading import load_augmented_clips, prepare_queries
from statecast_training.states.protocols.metrics import compute_overlap_metrics
from statecast_training.states.training_config import FINE_TUNING_DEFAULTS, PSEUDO_LABEL_DEFAULTS
from statecast_training.states.trial_metrics import TrialResult, compute_latency_metrics, compute_trial_metrics
from statecast_training.states.watch_runner import build_watch_spec, run_watch, run_watch_in_hindsight

DISABLED_PROGRESS = Progress(disable=True)
ABLATIONS = {
    "whole": FineTuningConfig(PSEUDO_LABEL_DEFAULTS),
    "no shared vocabulary": FineTuningConfig(replace(PSEUDO_LABEL_DEFAULTS, head_mode="change")),
    "no temporal model": FineTuningConfig(replace(PSEUDO_LABEL_DEFAULTS, use_temporal_attention=False)),
    "no object features": FineTuningConfig(replace(PSEUDO_LABEL_DEFAULTS, use_patch_features=False)),
    "no ordering": FineTuningConfig(PSEUDO_LABEL_DEFAULTS, enforce_order=False),
    "words only": FineTuningConfig(PSEUDO_LABEL_DEFAULTS, cues=["words"]),
}

app = typer.Typer(help=__doc__)


class ResultAccumulator:
    """Scores models on trials, and also on the clips as they were filmed, which is how the paper scores."""

    def __init__(self) -> None:
        self._trial_results: list[TrialResult] = []
        self._f1_scores_by_method: dict[str, list[float]] = defaultdict(list)

    def add_model(
        self, state_file: StateFile, teacher_file: StateFile, clips: Sequence[AugmentedClip], encoder: Encoder
    ) -> None:
        """Score one model, and its pseudo-labels if it has any, on `clips`."""
        state_model = compile_state_model(state_file)
        self._trial_results += run_text_only_trials(state_model, clips, encoder, DISABLED_PROGRESS)
        labeller = restore_labeller(state_file, encoder, teacher_file)
        get_query = prepare_queries([augmented.clip for augmented in clips], encoder)
        for augmented in clips:
            if not augmented.shows_whole_change:
                continue
            clip = augmented.clip
            spec = build_watch_spec(clip.change, get_query(clip.change))
            expected_phases = INITIAL + np.digitize(augmented.offsets, (clip.start_offset, clip.end_offset))
            for method, phases in _predict_phases(state_model, labeller, spec, augmented).items():
                self._f1_scores_by_method[method].append(compute_overlap_metrics(expected_phases, phases)["f1"])

    def print_metrics(self, row_name: str) -> None:
        """Print the metrics of everything that has been added."""
        f1_by_method = {
            method: round(100 * float(np.mean(scores)), 1) for method, scores in self._f1_scores_by_method.items()
        }
        trial_metrics = compute_trial_metrics(self._trial_results) | compute_latency_metrics(self._trial_results)
        print(json.dumps({"row": row_name, "as filmed": f1_by_method, **trial_metrics}), flush=True)


def _predict_phases(
    state_model: StateModel, labeller: PseudoLabeller | None, spec: WatchSpec, augmented: AugmentedClip
) -> dict[str, Array]:
    """Return each method's phase for each frame, with no debouncing."""
    features = augmented.load_features()
    frames = [(offset, select_frames(features, index)) for index, offset in enumerate(augmented.offsets.tolist())]
    projected_frames = ((offset, state_model.project_features(encoder_features)) for offset, encoder_features in frames)
    phases_by_method = {
        "causal": run_watch(state_model, spec, projected_frames).probabilities.argmax(1),
        "clock": INITIAL + 3 * np.arange(len(frames)) // len(frames),
    }
    if labeller:
        hindsight = run_watch_in_hindsight(state_model, require_hindsight_network(state_model), spec, frames)
        phases_by_method["hindsight"] = hindsight.probabilities.argmax(1)
        scores = labeller.scorer.score_frames(spec, augmented.offsets, features)
        phases_by_method["pseudo-labels"] = labeller.label_frames(scores, spec.change)
    return phases_by_method


@app.command("ablations")
def run_ablations(data: Path, only: list[str] | None = None) -> None:
    """Train from scratch with each ablation."""
    encoder = open_encoder()
    sources = read_sources(data / "unlabelled", None, DISABLED_PROGRESS)
    test_clips = load_augmented_clips(read_clips(data / "clips"), 1, encoder, DISABLED_PROGRESS)
    for name in only or ABLATIONS:
        state_file = train_on_sources(sources, ABLATIONS[name], encoder, None, DISABLED_PROGRESS).state_file
        results = ResultAccumulator()
        results.add_model(state_file, state_file, test_clips, encoder)
        results.print_metrics(name)


@app.command("adapt")
def run_fine_tuning(data: Path, kept: Path) -> None:
    """Fine-tune each model that `statecast_training.shipped cross-validate --keep KEPT` stored.

    Each is given only the unlabelled clips of the fold that it was not trained on.
    """
    encoder = open_encoder()
    sources = read_sources(data / "unlabelled", None, DISABLED_PROGRESS)
    folds_by_path = {data / row["file"]: row["fold"].split("+") for row in read_table(MODEL_LABELS_PATH, LABEL_COLUMNS)}
    base_results = ResultAccumulator()
    tuned_results = ResultAccumulator()
    for model_path in sorted(kept.glob("without-*.safetensors")):
        base_model = StateFile.from_bytes(model_path.read_bytes())
        fold = model_path.stem.removeprefix("without-")
        excerpts = [excerpt for excerpt in sources.excerpts if fold in folds_by_path.get(excerpt.path, ())]
        config = FineTuningConfig(FINE_TUNING_DEFAULTS, base_model)
        result = train_on_sources(VideoSources([], excerpts), config, encoder, base_model, DISABLED_PROGRESS)
        print(json.dumps({"fold": fold, "clips": len(excerpts), "worse": result.is_worse_than_baseline}), flush=True)
        fold_clips = [clip for clip in read_clips(data / "clips") if fold in clip.folds]
        test_clips = load_augmented_clips(fold_clips, 1, encoder, DISABLED_PROGRESS)
        base_results.add_model(base_model, base_model, test_clips, encoder)
        tuned_results.add_model(result.state_file, base_model, test_clips, encoder)
    base_results.print_metrics("before")
    tuned_results.print_metrics("adapted")


if __name__ == "__main__":
    app()
