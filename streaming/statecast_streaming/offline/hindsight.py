"""Labels a finished video with the bidirectional state network, which also reads the frames after each frame."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from statecast_engines.engine import Array
from statecast_engines.formats.state_file import StateFile
from statecast_engines.networks.states import StateNetwork, load_state_network
from statecast_engines.pictures import Features
from statecast_proto.v1 import events_pb2 as pb
from statecast_streaming.core.language import Change
from statecast_streaming.core.states.anchor_selector import AnchoredInput, AnchorSelector
from statecast_streaming.core.states.continuity import ContinuityTracker
from statecast_streaming.core.states.estimator import StateEstimator, StatePrediction
from statecast_streaming.core.states.frames import EvidenceFrame, Frame, PartKey
from statecast_streaming.core.states.state_model import StateModel, decode_predictions, get_head_index
from statecast_streaming.core.states.watch_set import MAX_WATCH_COUNT
from statecast_streaming.core.states.watch_spec import WatchSpec
from statecast_streaming.errors import InvalidInput, StatecastError
from statecast_streaming.ingest.files import read_samples
from statecast_streaming.offline.replay import get_stream_name, process_frames, read_frames, replay_file
from statecast_streaming.offline.replay_verifier import ReplayVerifier
from statecast_streaming.runtime.commands import build_initial_commands
from statecast_streaming.runtime.models import Models
from statecast_streaming.settings import WEIGHTS_DIRECTORY
from statecast_streaming.storage.model_files import read_model_file

SHIPPED_HINDSIGHT_PATH = WEIGHTS_DIRECTORY / "hindsight.safetensors"
# The shipped hindsight file holds a copy of this array, which identifies the causal model that it was trained with.
MODEL_FINGERPRINT_KEY = "lens.probe_bias"
# The number of frames that one forward pass of the network predicts.
BLOCK_FRAME_COUNT = 64
# Inputs that were built against different anchors are not comparable. Their timestamps are shifted this far apart,
# so that they do not attend to each other.
ANCHOR_SEPARATION_SECONDS = 1e4


class FramePrediction(NamedTuple):
    """The bidirectional network's output for the frame at `offset` seconds."""

    offset: float
    features: Features
    predictions: list[StatePrediction]
    """One for each watch, in the order of the specs."""


class _PredictedFrame(NamedTuple):
    offset: float
    part_keys: list[PartKey]
    predictions: list[StatePrediction]


def replay_with_hindsight(
    path: Path, models: Models, watches: Sequence[WatchSpec], rate: float, *, stream_name: str | None = None
) -> Iterator[pb.Event]:
    """Yield the events of the video at `path`, sampled at `rate` frames per second, from bidirectional predictions.

    If `watches` is empty, a causal first pass recognises the changes, and the second pass watches those.
    """
    network = require_hindsight_network(models.state_model)
    specs = list({spec.id: spec for spec in watches}.values()) or _recognise_watches(path, models, rate)
    if not specs:
        yield from replay_file(path, models, [], rate, stream_name=stream_name)
        return
    verifier = ReplayVerifier(models.verifier)
    samples = read_samples(path, models.encoder.layouts, rate, includes_jpeg=verifier.is_enabled)
    frames = _attach_predictions(models.state_model, network, specs, read_frames(models, samples, verifier))
    stream = models.create_stream(stream_name or get_stream_name(path))
    initial_commands = build_initial_commands(models, specs, None)
    yield from process_frames(stream, initial_commands, frames, verifier)


def load_hindsight_network(model: StateModel) -> StateNetwork | None:
    """Return the bidirectional network in `model`'s file, or else the shipped one if it was trained with `model`."""
    if model.hindsight_file:
        return load_state_network(model.hindsight_file)
    shipped_file = read_model_file(SHIPPED_HINDSIGHT_PATH, StateFile.from_bytes)
    if np.array_equal(shipped_file.arrays[MODEL_FINGERPRINT_KEY], model.patch_probes.probe_bias):
        return load_state_network(shipped_file)
    return None


def require_hindsight_network(model: StateModel) -> StateNetwork:
    """Return the bidirectional network of `model`, or raise `InvalidInput` if it has none."""
    if network := load_hindsight_network(model):
        return network
    raise InvalidInput("this state model has no bidirectional weights; fit it again with `statecast train states`")


def predict_bidirectional(
    estimator: StateEstimator,
    network: StateNetwork,
    specs: Sequence[WatchSpec],
    frames: Iterable[tuple[float, Features]],
) -> Iterator[FramePrediction]:
    """Yield `network`'s predictions for each (offset in seconds, encoder features) pair in `frames`.

    The frames are assumed to be continuous and usable. The causal `estimator` only selects the anchors.
    """
    pending_features: deque[Features] = deque()

    def read_evidence_frames() -> Iterator[EvidenceFrame]:
        for offset, encoder_features in frames:
            pending_features.append(encoder_features)
            yield EvidenceFrame(Frame(offset, estimator.project_features(encoder_features)))

    for predicted in _predict_frames(estimator, network, specs, read_evidence_frames()):
        yield FramePrediction(predicted.offset, pending_features.popleft(), predicted.predictions)


def _attach_predictions(
    estimator: StateEstimator, network: StateNetwork, specs: Sequence[WatchSpec], frames: Iterable[Frame]
) -> Iterator[Frame]:
    """Yield every frame in order, with `predictions` set on those that a stream will use as evidence."""
    pending_frames: deque[Frame] = deque()

    def read_evidence_frames() -> Iterator[EvidenceFrame]:
        continuity_tracker = ContinuityTracker(estimator.scene_thresholds)
        last_usable_features = None
        for frame in frames:
            # An unusable frame's features are never read. Sharing one object bounds the memory of a long dark interval.
            if last_usable_features is None or frame.quality == pb.IMAGE_QUALITY_USABLE:
                last_usable_features = frame.frame_features
            pending_frames.append(replace(frame, frame_features=last_usable_features))
            yield from continuity_tracker.process_frame(frame)
        yield from continuity_tracker.flush_frames()

    try:
        for predicted in _predict_frames(estimator, network, specs, read_evidence_frames()):
            while pending_frames[0].offset < predicted.offset:
                yield pending_frames.popleft()
            predictions = dict(zip(predicted.part_keys, predicted.predictions, strict=True))
            yield replace(pending_frames.popleft(), predictions=predictions)
    except StatecastError:
        yield from pending_frames
        raise
    yield from pending_frames


def _predict_frames(
    estimator: StateEstimator,
    network: StateNetwork,
    specs: Sequence[WatchSpec],
    evidence_frames: Iterable[EvidenceFrame],
) -> Iterator[_PredictedFrame]:
    """Yield the predictions for each frame. A read error is raised after the predictions for the frames before it."""
    anchor_selector = AnchorSelector(estimator, specs)
    window = _SlidingWindow(network)
    try:
        for evidence_frame in evidence_frames:
            window.add_frame(evidence_frame.frame.offset, anchor_selector.process_frame(evidence_frame))
            if window.has_full_block:
                yield from window.predict_frames(BLOCK_FRAME_COUNT)
    except StatecastError:
        yield from window.flush_frames()
        raise
    yield from window.flush_frames()


class _PendingFrame(NamedTuple):
    offset: float
    part_keys: list[PartKey]
    head_indices: list[int]
    attention: Array


class _SlidingWindow:
    """Runs the network on blocks of frames, and retains only the frames within its receptive field."""

    def __init__(self, network: StateNetwork) -> None:
        self._network = network
        self._past_frame_count = network.shape.layers * network.shape.window
        self._future_frame_count = network.shape.layers * network.shape.ahead
        self._pending_frames: deque[_PendingFrame] = deque()
        # For each past frame and then each pending frame: one token and one timestamp per watch.
        self._context: deque[tuple[torch.Tensor, list[float]]] = deque()

    @property
    def has_full_block(self) -> bool:
        """Whether the first `BLOCK_FRAME_COUNT` pending frames have all the future frames that they attend to."""
        return len(self._pending_frames) == BLOCK_FRAME_COUNT + self._future_frame_count

    def add_frame(self, offset: float, watch_inputs: Sequence[AnchoredInput]) -> None:
        """Append the frame at `offset` seconds, given as one input per watch."""
        patch_channels = np.array([watch_input.model_input.patches for watch_input in watch_inputs])
        frame_channels = np.array([watch_input.model_input.frame for watch_input in watch_inputs])
        with torch.no_grad():
            tokens, attention = self._network.pool_patches(torch.tensor(patch_channels), torch.tensor(frame_channels))
        part_keys = [watch_input.part_key for watch_input in watch_inputs]
        head_indices = [get_head_index(self._network.shape, watch_input.change) for watch_input in watch_inputs]
        timestamps = [offset + watch_input.anchor_number * ANCHOR_SEPARATION_SECONDS for watch_input in watch_inputs]
        self._pending_frames.append(_PendingFrame(offset, part_keys, head_indices, attention.numpy()))
        self._context.append((tokens, timestamps))

    def predict_frames(self, frame_count: int) -> Iterator[_PredictedFrame]:
        """Remove the first `frame_count` pending frames, and yield their predictions."""
        tokens, timestamps = zip(*self._context, strict=True)
        token_sequences = torch.stack(tokens, 1)
        timestamp_sequences = torch.tensor(timestamps, dtype=torch.float64).T
        with torch.no_grad():
            outputs = self._network.predict_sequences(token_sequences, timestamp_sequences).numpy()
        first_index = len(self._context) - len(self._pending_frames)
        for index in range(first_index, first_index + frame_count):
            frame = self._pending_frames.popleft()
            predictions = decode_predictions(outputs[:, index], frame.attention, frame.head_indices)
            yield _PredictedFrame(frame.offset, frame.part_keys, predictions)
        while len(self._context) > len(self._pending_frames) + self._past_frame_count:
            self._context.popleft()

    def flush_frames(self) -> Iterator[_PredictedFrame]:
        """Yield the predictions for all pending frames, at the end of the input."""
        if self._pending_frames:
            yield from self.predict_frames(len(self._pending_frames))


def _recognise_watches(path: Path, models: Models, rate: float) -> list[WatchSpec]:
    """Return a spec for each distinct change that a causal replay with no watch recognises."""
    changes: dict[Change, None] = {}
    with suppress(InvalidInput):  # The second pass raises the same read error.
        for event in replay_file(path, models, [], rate):
            if event.state_changed.witnessed:
                changes[Change.parse_stored(event.state_changed.change)] = None
    if len(changes) > MAX_WATCH_COUNT:
        raise InvalidInput(
            f"{path} shows {len(changes)} different changes, and hindsight follows at most {MAX_WATCH_COUNT};"
            f" choose among them with --watch: {', '.join(map(str, changes))}"
        )
    return models.build_step_specs(list(changes))
