"""Writes the events of some videos as one self-contained HTML page."""

import io
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from av import FFmpegError
from PIL import Image

from statecast_engines.engine import Array
from statecast_proto.durations import seconds_of
from statecast_proto.v1 import events_pb2 as pb
from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.files import decode_due_frames, read_pixel_aspect
from statecast_streaming.ingest.sampling import TIMESTAMP_TOLERANCE_SECONDS
from statecast_streaming.ingest.scaling import LongSidePolicy, Scaler
from statecast_streaming.offline.pages import render_page
from statecast_streaming.storage.outputs import write_output

# Each is also the name of a probability field of `WatchObservation`.
PLOTTED_PHASES = ("initial", "transitioning", "end")
THUMBNAIL_SIDE_PIXELS = 480
MAX_CURVE_POINT_COUNT = 600
MAX_TICK_COUNT = 8
TICK_INTERVALS_SECONDS = (1, 2, 5, 10, 30, 60, 300, 600, 1800, 3600)
# The label of a tick beyond this fraction of the duration would overflow the timeline.
MAX_TICK_POSITION = 0.96
MAX_PREDICTION_COUNT = 3

type _TimedState = tuple[float, pb.WatchState]
type _TimedObservation = tuple[float, pb.WatchObservation]


class _PhaseSpan(NamedTuple):
    phase: str
    start_offset: float
    end_offset: float
    is_completion: bool


class _PhaseExample(NamedTuple):
    offset: float
    probability: float
    region: pb.Region | None


class _WatchTimeline(NamedTuple):
    name: str
    spans: list[_PhaseSpan]
    curves: dict[str, list[tuple[float, float]]]
    """The (offset, probability) points of each plotted phase."""
    examples: dict[str, _PhaseExample]
    """For each plotted phase that was entered, the frame within it that has the highest probability of it."""


class _Forecast(NamedTuple):
    offset: float
    previous_action: str
    is_prior: bool
    kind_probabilities: list[tuple[str, float]]
    actions: list[str]


class _VideoSection(NamedTuple):
    name: str
    file_name: str
    duration_seconds: float
    tick_offsets: list[float]
    timelines: list[_WatchTimeline]
    thumbnails: dict[float, bytes]
    """JPEG images, by offset."""
    forecasts: list[_Forecast]


def write_report(output_path: Path, videos: Sequence[tuple[Path, Sequence[pb.Event]]], overwrite: bool = False) -> None:
    """Write a page with a section for each (path, events) pair. An existing `output_path` needs `overwrite`."""
    sections = [_build_video_section(path, events) for path, events in videos]
    write_output(output_path, render_page("replay", videos=sections, phases=PLOTTED_PHASES), overwrite)


def _build_video_section(path: Path, events: Sequence[pb.Event]) -> _VideoSection:
    duration_seconds = max((seconds_of(event.offset) for event in events), default=0) or 1
    timelines = _build_timelines(events, duration_seconds)
    example_offsets = {example.offset for timeline in timelines for example in timeline.examples.values()}
    return _VideoSection(
        name=events[0].stream if events else path.stem,
        file_name=path.name,
        duration_seconds=duration_seconds,
        tick_offsets=_compute_tick_offsets(duration_seconds),
        timelines=timelines,
        thumbnails=_read_thumbnails(path, example_offsets),
        forecasts=list(_build_forecasts(events)),
    )


def _compute_tick_offsets(duration_seconds: float) -> list[float]:
    intervals = [interval for interval in TICK_INTERVALS_SECONDS if duration_seconds / interval <= MAX_TICK_COUNT]
    interval_seconds = min(intervals, default=duration_seconds)
    tick_count = math.ceil(MAX_TICK_POSITION * duration_seconds / interval_seconds)
    return [index * interval_seconds for index in range(tick_count)]


def _build_timelines(events: Sequence[pb.Event], duration_seconds: float) -> list[_WatchTimeline]:
    states_by_watch: dict[str, list[_TimedState]] = defaultdict(list)
    observations_by_watch: dict[str, list[_TimedObservation]] = defaultdict(list)
    for event in events:
        offset = seconds_of(event.offset)
        if event.HasField("state_changed"):
            state = event.state_changed
            states_by_watch[state.watch_id or state.change].append((offset, state))
        for observation in event.observation.watches:
            observations_by_watch[observation.watch_id].append((offset, observation))
    timelines = []
    for name, states in states_by_watch.items():
        observations = observations_by_watch[name]
        spans = _build_spans(states, duration_seconds)
        entered_phases = [phase for phase in PLOTTED_PHASES if any(span.phase == phase for span in spans)]
        examples = {phase: _select_example(phase, spans, states, observations) for phase in entered_phases}
        timelines.append(_WatchTimeline(name, spans, _build_curves(observations), examples))
    return timelines


def _build_spans(states: Sequence[_TimedState], duration_seconds: float) -> list[_PhaseSpan]:
    """Return a span for each state, from its onset to the next state's onset."""
    start_offsets = [
        seconds_of(state.onset_offset) if state.HasField("onset_offset") else offset for offset, state in states
    ]
    end_offsets = [*start_offsets[1:], duration_seconds]
    return [
        _PhaseSpan(_get_phase_name(state), start_offset, max(start_offset, end_offset), state.witnessed)
        for (_, state), start_offset, end_offset in zip(states, start_offsets, end_offsets, strict=True)
    ]


def _build_curves(observations: Sequence[_TimedObservation]) -> dict[str, list[tuple[float, float]]]:
    if not observations:
        return {}
    stride = 1 + len(observations) // MAX_CURVE_POINT_COUNT
    return {
        phase: [(offset, getattr(observation, phase)) for offset, observation in observations[::stride]]
        for phase in PLOTTED_PHASES
    }


def _select_example(
    phase: str, spans: Sequence[_PhaseSpan], states: Sequence[_TimedState], observations: Sequence[_TimedObservation]
) -> _PhaseExample:
    """Return the frame within a span of `phase` that has the highest probability of `phase`."""
    phase_spans = [span for span in spans if span.phase == phase]
    candidates = [
        _PhaseExample(offset, getattr(observation, phase), _get_region(observation))
        for offset, observation in observations
        if any(span.start_offset <= offset <= span.end_offset for span in phase_spans)
    ]
    if not candidates:  # A change that was recognised with no watch has no observations.
        candidates = [
            _PhaseExample(offset, state.confidence, _get_region(state))
            for offset, state in states
            if _get_phase_name(state) == phase
        ]
    return max(candidates, key=lambda example: example.probability)


def _get_region(message: pb.WatchObservation | pb.WatchState) -> pb.Region | None:
    return message.region if message.HasField("region") else None


def _build_forecasts(events: Sequence[pb.Event]) -> Iterator[_Forecast]:
    previous_action = ""
    for event in events:
        if event.HasField("action"):
            previous_action = f"{event.action.verb} {event.action.noun}"
        if event.HasField("anticipation"):
            top_kinds = event.anticipation.kinds[:MAX_PREDICTION_COUNT]
            top_actions = event.anticipation.actions[:MAX_PREDICTION_COUNT]
            yield _Forecast(
                offset=seconds_of(event.offset),
                previous_action=previous_action,
                is_prior=event.anticipation.is_prior,
                kind_probabilities=[
                    (_format_enum_name(pb.Kind.Name(kind.kind)), kind.probability) for kind in top_kinds
                ],
                actions=[f"{action.verb} {action.noun}".strip() for action in top_actions],
            )


def _read_thumbnails(path: Path, offsets: set[float]) -> dict[float, bytes]:
    """Return the frame at each offset as a JPEG. The result is empty for a recording or a bag."""
    if not offsets:
        return {}
    pending_offsets = sorted(offsets)
    thumbnails: dict[float, bytes] = {}

    def is_due(offset: float) -> bool:
        return bool(pending_offsets) and offset >= pending_offsets[0] - TIMESTAMP_TOLERANCE_SECONDS

    # The replay has already reported any error in the file.
    with suppress(InvalidInput, FFmpegError):
        scaler = Scaler(LongSidePolicy(THUMBNAIL_SIDE_PIXELS), read_pixel_aspect(path))
        for offset, frame in decode_due_frames(path, is_due):
            while is_due(offset):
                thumbnail_offset = pending_offsets.pop(0)
                thumbnails[thumbnail_offset] = _encode_jpeg(scaler.convert_frame(frame))
            if not pending_offsets:
                break
    return thumbnails


def _encode_jpeg(image: Array) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "JPEG", quality=80)
    return buffer.getvalue()


def _get_phase_name(state: pb.WatchState) -> str:
    return _format_enum_name(pb.Phase.Name(state.phase))


def _format_enum_name(enum_name: str) -> str:
    """Return the last word in lower case: `end` for `PHASE_END`."""
    return enum_name.rpartition("_")[2].lower()
