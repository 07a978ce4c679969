"""Runs one watch over a sequence of frames in a `Stream`, as a server does."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from statecast_engines.engine import Array
from statecast_engines.networks.states import StateNetwork
from statecast_engines.pictures import Features
from statecast_streaming.core.language import Change
from statecast_streaming.core.states.estimator import StateEstimator
from statecast_streaming.core.states.frame_features import FrameFeatures
from statecast_streaming.core.states.frames import Frame
from statecast_streaming.core.states.query import WatchQuery
from statecast_streaming.core.states.state_model import StateModel
from statecast_streaming.core.states.watch_spec import WatchSpec
from statecast_streaming.core.stream import Stream
from statecast_streaming.offline.hindsight import predict_bidirectional

STREAM_NAME = "evaluation"


class PhasePredictions(NamedTuple):
    """A watch's outputs at each frame."""

    phases: list[int]
    """The debounced phases."""
    probabilities: Array
    """The axes are frame and phase."""


def build_watch_spec(change: Change, query: WatchQuery) -> WatchSpec:
    """Return the spec of a watch for one change, whose id is the change's text."""
    return WatchSpec(str(change), change, change.build_descriptions(), query)


def run_watch(
    estimator: StateEstimator, spec: WatchSpec, frames: Iterable[tuple[float, FrameFeatures]]
) -> PhasePredictions:
    """Return the causal outputs for `frames`, each of which is an offset in seconds and its features."""
    stream = Stream(STREAM_NAME, estimator)
    stream.add_watch(spec)
    phases = []
    probabilities = []
    for offset, frame_features in frames:
        events = stream.process_frame(Frame(offset, frame_features))
        (observation,) = events[-1].observation.watches
        phases.append(stream.watches[spec.id].phase)
        probabilities.append((observation.background, observation.initial, observation.transitioning, observation.end))
    return PhasePredictions(phases, np.array(probabilities))


def run_watch_in_hindsight(
    state_model: StateModel, network: StateNetwork, spec: WatchSpec, frames: Iterable[tuple[float, Features]]
) -> PhasePredictions:
    """Return the bidirectional `network`'s probabilities, and the phases that a stream derives from them."""
    stream = Stream(STREAM_NAME, state_model)
    stream.add_watch(spec)
    watch = stream.watches[spec.id]
    phases = []
    probabilities = []
    for offset, encoder_features, (prediction,) in predict_bidirectional(state_model, network, [spec], frames):
        frame_features = state_model.project_features(encoder_features)
        stream.process_frame(Frame(offset, frame_features, predictions={watch.part_key: prediction}))
        phases.append(watch.phase)
        probabilities.append(prediction.phase_probabilities)
    return PhasePredictions(phases, np.array(probabilities))
