"""Scores the whole cascade on episodes as they are, beside the estimator alone."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import dropwhile, takewhile
from statistics import fmean
from typing import NamedTuple

from rich.progress import Progress

from statecast_proto.durations import seconds_of
from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.core.states.frames import Frame
from statecast_streaming.core.states.watch_spec import WatchSpec
from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.files import read_samples
from statecast_streaming.ingest.sampling import Sample
from statecast_streaming.offline.replay import process_frames, read_frames
from statecast_streaming.offline.replay_verifier import ReplayVerifier
from statecast_streaming.runtime.commands import build_initial_commands
from statecast_streaming.runtime.models import Models
from statecast_streaming.runtime.verification.local.action_classes import classify_action
from statecast_training.reports import MetricsReport, MetricsTable
from statecast_training.verifier.episodes import Episode
from statecast_training.verifier.variants import DEFAULT_UNFINISHED_FRACTION, LABEL_TOLERANCE_SECONDS

CASCADE = "cascade"
ESTIMATOR = "estimator alone"


class TrialResult(NamedTuple):
    """`metric` is "caught" for a success, and "false" for a stop, a failure or a wrong instruction."""

    episode: Episode
    method: str
    metric: str
    has_end: bool


def evaluate_episodes(episodes: Sequence[Episode], models: Models, rate: float, progress: Progress) -> MetricsReport:
    """Return the percentages of caught and of false completions, by action and by camera."""
    changes = {change for episode in episodes for change in (episode.change, episode.wrong_change) if change}
    watches = [api.Watch(change=str(change)) for change in changes]
    specs = dict(zip(changes, models.build_watch_specs(watches), strict=True))
    results: list[TrialResult] = []
    for episode in progress.track(episodes, description="Scoring"):
        wrong_spec = specs[episode.wrong_change] if episode.wrong_change else None
        results += _run_trials(episode, specs[episode.change], wrong_spec, models, rate)
    tables = {
        "all": _tabulate_results(results, lambda _: "all"),
        "action": _tabulate_results(results, lambda episode: classify_action(episode.change.parts[-1]).name.lower()),
        "camera": _tabulate_results(results, lambda episode: episode.camera or "unknown"),
    }
    return MetricsReport({}, tables)


def _run_trials(
    episode: Episode, spec: WatchSpec, wrong_spec: WatchSpec | None, models: Models, rate: float
) -> Iterable[TrialResult]:
    samples = _read_episode_samples(episode, models, rate)
    samples = list(map(models.create_inspector().inspect, samples))
    frames = list(read_frames(models, samples))
    unfinished_offset = episode.unfinished_offset
    if unfinished_offset is None:
        unfinished_offset = frames[int(DEFAULT_UNFINISHED_FRACTION * len(frames))].offset
    stopped_frames = [frame for frame in frames if frame.offset <= unfinished_offset + LABEL_TOLERANCE_SECONDS]
    for method, method_models in ((CASCADE, models), (ESTIMATOR, models.replace_verifier(None))):
        ends = _collect_ends(method_models, spec, samples, frames)
        if episode.is_success:
            completion_offsets = [seconds_of(event.offset) for event in ends if event.state_changed.witnessed]
            is_caught = bool(completion_offsets) and completion_offsets[0] > unfinished_offset
            yield TrialResult(episode, method, "caught", is_caught)
            ends = _collect_ends(method_models, spec, samples, stopped_frames)
        yield TrialResult(episode, method, "false", bool(ends))
        if wrong_spec:
            ends = _collect_ends(method_models, wrong_spec, samples, frames)
            yield TrialResult(episode, method, "false", any(event.state_changed.witnessed for event in ends))


def _read_episode_samples(episode: Episode, models: Models, rate: float) -> list[Sample]:
    start_offset = episode.start_offset - LABEL_TOLERANCE_SECONDS
    end_offset = episode.end_offset + LABEL_TOLERANCE_SECONDS
    all_samples = read_samples(episode.path, models.encoder.layouts, rate, includes_jpeg=True)
    later_samples = dropwhile(lambda sample: sample.offset < start_offset, all_samples)
    samples = list(takewhile(lambda sample: sample.offset <= end_offset, later_samples))
    if not samples:
        raise InvalidInput(f"{episode.path} has no frame from {episode.start_offset:g} to {episode.end_offset:g} s")
    return samples


def _collect_ends(
    models: Models, spec: WatchSpec, samples: Sequence[Sample], frames: Sequence[Frame]
) -> list[pb.Event]:
    verifier = ReplayVerifier(models.verifier)
    for sample in samples:
        verifier.add_sample(sample)
    commands = build_initial_commands(models, [spec], None)
    events = process_frames(models.create_stream("evaluation"), commands, frames, verifier)
    return [event for event in events if event.state_changed.phase == pb.PHASE_END]


def _tabulate_results(results: Sequence[TrialResult], get_group: Callable[[Episode], str]) -> MetricsTable:
    flags: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        flags[get_group(result.episode)][f"{result.method}, {result.metric}"].append(result.has_end)
    return {
        group: {
            "successes": len(columns.get(f"{CASCADE}, caught", ())),
            **{name: round(100 * fmean(values), 1) for name, values in columns.items()},
        }
        for group, columns in sorted(flags.items())
    }
