"""The shipped `StateEstimator`: a causal transformer that runs one step for all of a stream's watches at once."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields

import numpy as np

from statecast_engines.engine import Engine, Float32Array
from statecast_engines.formats.state_file import PHASE_COUNT, PROGRESS_INDEX, STALE_ANCHOR_INDEX, StateFile, StateShape
from statecast_engines.pictures import Features
from statecast_streaming.core.language import Change
from statecast_streaming.core.states.estimator import SceneThresholds, StatePrediction
from statecast_streaming.core.states.frame_features import FrameFeatures, PatchProbes
from statecast_streaming.core.states.model_input import StateModelInput
from statecast_streaming.core.states.query import WatchQuery

# The exponential of a larger logit could overflow float32.
MAX_LOGIT = 40
EMPTY_ENTRY_AGE = -1


def get_head_index(shape: StateShape, change: Change) -> int:
    """Return the index of the first of the network's phase logits for `change`."""
    return shape.get_head_index(str(change), change.verb)


def decode_predictions(
    logits: Float32Array, attention: Iterable[Float32Array], head_indices: Sequence[int]
) -> list[StatePrediction]:
    """Convert the network's outputs to predictions. Each argument has a row for each watch."""
    odds = np.exp(logits.clip(-MAX_LOGIT, MAX_LOGIT))
    sigmoids = (odds / (1 + odds)).tolist()
    predictions = []
    for row_odds, row_sigmoids, patch_weights, head_index in zip(odds, sigmoids, attention, head_indices, strict=True):
        phase_odds = row_odds[head_index : head_index + PHASE_COUNT]
        predictions.append(
            StatePrediction(
                phase_probabilities=phase_odds / phase_odds.sum(),
                progress=row_sigmoids[PROGRESS_INDEX],
                stale_anchor_probability=row_sigmoids[STALE_ANCHOR_INDEX],
                attention=patch_weights,
            )
        )
    return predictions


class KeyValueCache:
    """One watch's ring buffer of keys and values. Attention is permutation invariant, so it is never rotated."""

    def __init__(self, shape: StateShape, change: Change | None = None) -> None:
        self.head_index = get_head_index(shape, change) if change else 0
        self.entries = np.zeros((shape.layers, shape.window, 2 * shape.width), np.float32)
        self._offsets = np.full(shape.window, np.inf)
        self._write_index = 0

    def compute_ages(self, offset: float) -> Float32Array:
        """Return each entry's age in seconds, or `EMPTY_ENTRY_AGE`, followed by 0 for the frame at `offset`."""
        # Subtracted in float64: after days of video, float32 cannot separate neighbouring frames.
        return np.append(np.maximum(offset - self._offsets, EMPTY_ENTRY_AGE), 0).astype(np.float32)

    def append_entry(self, offset: float, entry: Float32Array) -> None:
        """Overwrite the oldest entry with every layer's key and value for the frame at `offset`."""
        self.entries[:, self._write_index] = entry
        self._offsets[self._write_index] = offset
        self._write_index = (self._write_index + 1) % len(self._offsets)


@dataclass(frozen=True)
class StateModel:
    """Implements `StateEstimator[KeyValueCache]` with the network of a model file."""

    shape: StateShape
    patch_probes: PatchProbes
    engine: Engine
    vocabulary: Mapping[Change, WatchQuery]
    """The changes that can be recognised with no watch set. As watches, these need no text encoder."""
    hindsight_file: StateFile | None = None
    """The bidirectional network, if the model file contains one."""
    scene_thresholds: SceneThresholds = field(default_factory=SceneThresholds)

    @classmethod
    def from_file(cls, file: StateFile, engine: Engine) -> StateModel:
        """Return the model of `file`. `engine` must run that file's exported network."""
        patch_probes = PatchProbes(*(file.arrays[f"lens.{probe_field.name}"] for probe_field in fields(PatchProbes)))
        changes = map(Change.parse_stored, file.vocabulary)
        vocabulary = {
            change: WatchQuery.from_text_vectors(change, text_vectors)
            for change, text_vectors in zip(changes, file.arrays["vocabulary"], strict=True)
            if not change.error
        }
        return cls(file.shape, patch_probes, engine, vocabulary, file.extract_hindsight_file())

    def project_features(self, encoder_features: Features) -> FrameFeatures:
        """Apply the model's patch probes."""
        return self.patch_probes.project_features(encoder_features)

    def create_context(self, change: Change | None = None) -> KeyValueCache:
        """Return an empty cache, which selects the output head that was trained for `change`, if there is one."""
        return KeyValueCache(self.shape, change)

    def predict_states(
        self, offset: float, model_inputs: Sequence[StateModelInput], contexts: Sequence[KeyValueCache]
    ) -> list[StatePrediction]:
        """Run the network once, with a batch row for each input, and append the frame to each cache."""
        if not model_inputs:
            return []
        logits, attention, entries = self.engine.run_batch(
            [
                np.array([model_input.patches for model_input in model_inputs]),
                np.array([model_input.frame for model_input in model_inputs]),
                np.array([cache.compute_ages(offset) for cache in contexts]),
                np.array([cache.entries for cache in contexts]),
            ]
        )
        for cache, entry in zip(contexts, entries, strict=True):
            cache.append_entry(offset, entry)
        return decode_predictions(logits, attention, [cache.head_index for cache in contexts])
