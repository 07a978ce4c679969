"""Runs either benchmark: takes annotated videos, and returns the metrics of each method on each split."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from rich.progress import Progress

from statecast_engines.engine import Array
from statecast_engines.formats.state_file import PHASE_COUNT
from statecast_engines.networks.states import StateNetwork
from statecast_streaming.core.states.phases import END, INITIAL
from statecast_streaming.core.states.watch_spec import WatchSpec
from statecast_streaming.offline.hindsight import load_hindsight_network
from statecast_streaming.runtime.models import Models
from statecast_training.data.footage.excerpts import Excerpt
from statecast_training.data.footage.features import FeatureChunk, encode_excerpts, iterate_chunk_frames
from statecast_training.data.provenance import compute_file_digest
from statecast_training.states.cues import compute_prompt_scores
from statecast_training.states.loading import prepare_queries
from statecast_training.states.protocols.metrics import CompletionMetrics, find_rising_edges, predict_by_thirds
from statecast_training.states.watch_runner import build_watch_spec, run_watch, run_watch_in_hindsight

type MetricFunction = Callable[[Array, Array], dict[str, float]]
"""From a video's expected phases and predicted probabilities to metrics from 0 to 1."""

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class AnnotatedVideo:
    """One video of a benchmark's evaluation set."""

    expected_phases: Array
    """A phase for each second."""
    group: str
    """Metrics are averaged within each group, and then over the groups."""
    splits: tuple[str, ...]
    excerpt: Excerpt | None
    """None if the video file was not found."""

    def compute_digests(self) -> list[str]:
        """Return the digest of the video file, if there is one."""
        return [compute_file_digest(self.excerpt.path)] if self.excerpt else []


class _VideoPrediction(NamedTuple):
    probabilities: Array
    """The axes are second and phase."""
    completion_offsets: Array | None
    """When completions were announced, in seconds. None for a method that reads later frames."""

    @classmethod
    def from_scores(cls, scores: Array) -> _VideoPrediction:
        """Announce a completion whenever END becomes the highest score, with no debouncing."""
        return cls(scores, find_rising_edges(np.arange(len(scores)), scores.argmax(1) == END))


type _PredictedVideo = tuple[AnnotatedVideo, dict[str, _VideoPrediction]]
"""A video, and each method's prediction."""


class _MetricAccumulator:
    """The metrics of one method on one split."""

    def __init__(self) -> None:
        self._metrics_by_group: dict[str, list[dict[str, float]]] = defaultdict(list)
        self._completion_metrics: CompletionMetrics | None = None

    def add_video(self, video: AnnotatedVideo, prediction: _VideoPrediction, metric_function: MetricFunction) -> None:
        self._metrics_by_group[video.group].append(metric_function(video.expected_phases, prediction.probabilities))
        if prediction.completion_offsets is None:
            return
        end_seconds = np.flatnonzero(video.expected_phases == END)
        expected_offset = end_seconds[0] if len(end_seconds) else np.inf
        self._completion_metrics = self._completion_metrics or CompletionMetrics()
        self._completion_metrics.add_video(prediction.completion_offsets, expected_offset, len(video.expected_phases))

    def compute_metrics(self) -> dict[str, object]:
        groups = list(self._metrics_by_group.values())
        summary: dict[str, object] = {}
        for name in groups[0][0]:
            group_means = [np.mean([metrics[name] for metrics in group]) for group in groups]
            summary[name] = round(100 * float(np.mean(group_means)), 1)
        summary["videos"] = sum(map(len, groups))
        if self._completion_metrics:
            summary |= self._completion_metrics.compute_metrics()
        return summary


def run_benchmark(
    videos: Sequence[AnnotatedVideo],
    metric_function: MetricFunction,
    load_models: Callable[[], Models],
    progress: Progress,
) -> dict[str, dict[str, dict[str, object]]]:
    """Return metrics in percent, by split and method.

    Every method is scored on the same videos: those whose files were found. If there are none, only the `clock`
    baseline is scored, on all annotations, and `load_models` is not called.
    """
    available_videos = [video for video in videos if video.excerpt]
    if len(available_videos) < len(videos):
        consequence = "only those are scored" if available_videos else "only the clock, which needs none, is scored"
        log.warning("%d of the %d labelled videos were found, so %s", len(available_videos), len(videos), consequence)
    predicted_videos: Iterable[_PredictedVideo]
    if available_videos:
        predicted_videos = _predict_videos(available_videos, load_models, progress)
    else:
        predicted_videos = ((video, {}) for video in videos)
    accumulators: dict[str, dict[str, _MetricAccumulator]] = defaultdict(lambda: defaultdict(_MetricAccumulator))
    for video, predictions in predicted_videos:
        predictions["clock"] = _VideoPrediction.from_scores(predict_by_thirds(len(video.expected_phases)))
        for method, prediction in predictions.items():
            for split in video.splits:
                accumulators[split][method].add_video(video, prediction, metric_function)
    return {
        split: {method: accumulator.compute_metrics() for method, accumulator in accumulators[split].items()}
        for split in sorted(accumulators)
    }


def _predict_videos(
    videos: Sequence[AnnotatedVideo], load_models: Callable[[], Models], progress: Progress
) -> Iterator[_PredictedVideo]:
    """Yield the videos that can be read."""
    with load_models() as models:
        hindsight_network = load_hindsight_network(models.state_model)
        excerpts = [video.excerpt for video in videos if video.excerpt]
        chunks_by_excerpt = encode_excerpts(excerpts, models.encoder, progress)
        get_query = prepare_queries(list(chunks_by_excerpt), models.encoder)
        for video in progress.track(videos, description="Scoring"):
            excerpt = video.excerpt
            if excerpt and excerpt.change and (chunks := chunks_by_excerpt.get(excerpt)):
                spec = build_watch_spec(excerpt.change, get_query(excerpt.change))
                offsets = np.concatenate([chunk.offsets for chunk in chunks]) - excerpt.start_offset
                duration_seconds = len(video.expected_phases)
                yield video, _predict_video(models, hindsight_network, spec, chunks, offsets, duration_seconds)


def _predict_video(
    models: Models,
    hindsight_network: StateNetwork | None,
    spec: WatchSpec,
    chunks: Sequence[FeatureChunk],
    offsets: Array,
    duration_seconds: int,
) -> dict[str, _VideoPrediction]:
    """Return each method's prediction. `offsets` are those of the frames of `chunks`, from the annotation's start."""
    state_model = models.state_model
    # Each second is represented by the last frame up to its middle.
    frame_indices = (np.searchsorted(offsets, np.arange(duration_seconds) + 0.5, "right") - 1).clip(0)

    frames = ((offset, state_model.project_features(features)) for offset, features in iterate_chunk_frames(chunks))
    causal = run_watch(state_model, spec, frames)
    completion_offsets = find_rising_edges(offsets, np.array(causal.phases) == END)
    predictions = {"causal": _VideoPrediction(causal.probabilities[frame_indices], completion_offsets)}

    if hindsight_network:
        hindsight = run_watch_in_hindsight(state_model, hindsight_network, spec, iterate_chunk_frames(chunks))
        predictions["hindsight"] = _VideoPrediction(hindsight.probabilities[frame_indices], None)

    embeddings = np.concatenate([chunk.read_part("embedding", slice(None)) for chunk in chunks])
    prompt_scores = np.zeros((duration_seconds, PHASE_COUNT))
    # Adding 1 makes every cosine positive, so this baseline never predicts BACKGROUND.
    prompt_scores[:, INITIAL:] = 1 + compute_prompt_scores(embeddings[frame_indices], spec, models.encoder)
    predictions["prompts only"] = _VideoPrediction.from_scores(prompt_scores)
    return predictions
