"""Replacements for the networks. They load no file; phases come from a `Scene`, and all else is a placeholder."""

import zlib
from collections.abc import Mapping, Sequence

import numpy as np

from statecast_engines.encoder import Encoder
from statecast_engines.engine import Array, Float32Array, l2_normalize
from statecast_engines.formats.anticipator_file import KINDS
from statecast_engines.formats.state_file import PHASE_COUNT, StateShape
from statecast_engines.loading.export_config import DEFAULT_ENCODER
from statecast_engines.pictures import Features, Grid, Layouts
from statecast_streaming.core.anticipation.actions import ActionRecord
from statecast_streaming.core.anticipation.anticipator import ActionForecast, Anticipator
from statecast_streaming.core.language import Change
from statecast_streaming.core.states.estimator import SceneThresholds, StatePrediction
from statecast_streaming.core.states.frame_features import PROBE_NAMES, FrameFeatures, PatchProbes
from statecast_streaming.core.states.model_input import FRAME_CHANNEL_COUNT, PATCH_CHANNEL_COUNT, StateModelInput
from statecast_streaming.core.states.phases import END, TRANSITIONING
from statecast_streaming.core.states.query import WatchQuery
from statecast_streaming.core.states.state_model import StateModel
from statecast_streaming.core.verification.messages import Question, Verdict
from statecast_streaming.runtime.models import Models
from statecast_streaming.server.playback.script import Scene, get_phase

# That of the default encoder, so that its `.change` files and embeddings are accepted.
CHANNEL_COUNT = 768
DESCRIPTOR_WIDTH = 16
GRID = Grid(2, 2)
PATCH_COUNT = GRID.columns * GRID.rows
LAYOUTS = Layouts(16, (GRID,))
SCRIPTED_PHASE_PROBABILITY = 0.97
PROGRESS_BY_PHASE = {TRANSITIONING: 0.5, END: 1.0}
GAP_PERCENTILE_SECONDS = [1.0, 5.0, 25.0]


def create_scripted_models(*, accepts_any_text: bool) -> Models:
    """Return models that parse and validate as the shipped ones do. A stream runs a `ScriptedEstimator` instead."""
    encoder = _ChecksumEncoder()
    zero = np.zeros(1, np.float32)
    probe_weights = np.zeros((CHANNEL_COUNT, len(PROBE_NAMES)), np.float32)
    basis = np.eye(CHANNEL_COUNT, DESCRIPTOR_WIDTH, dtype=np.float32)
    patch_probes = PatchProbes(basis, zero, probe_weights, probe_weights, zero)
    state_model = StateModel(StateShape(PATCH_CHANNEL_COUNT, FRAME_CHANNEL_COUNT), patch_probes, encoder.engine, {})
    return Models(encoder, state_model, _UniformAnticipator(), accepts_any_text=accepts_any_text)


def create_verdict(scene: Scene, question: Question) -> Verdict:
    """Return the verdict on the current part of `question`, for a window whose last frame shows `scene`."""
    phase = get_phase(scene, question.change.parts[question.part_index])
    return Verdict(_compute_probabilities(phase), question.part_index + 1)


class ScriptedEstimator:
    """The `StateEstimator` of one stream. Set `scene` before each frame. A context is the watch's change."""

    scene_thresholds = SceneThresholds()

    def __init__(self, patch_probes: PatchProbes) -> None:
        self.scene: Scene = {}
        self.vocabulary: Mapping[Change, WatchQuery] = {}
        self._patch_probes = patch_probes

    def project_features(self, encoder_features: Features) -> FrameFeatures:
        """Apply the patch probes."""
        return self._patch_probes.project_features(encoder_features)

    def create_context(self, change: Change | None = None) -> Change | None:
        """Return `change`."""
        return change

    def predict_states(
        self, offset: float, model_inputs: Sequence[StateModelInput], contexts: Sequence[Change]
    ) -> list[StatePrediction]:
        """Return the phase of each change in `scene`."""
        phases = [get_phase(self.scene, change) for change in contexts]
        return [
            StatePrediction(
                phase_probabilities=np.array(_compute_probabilities(phase), np.float32),
                progress=PROGRESS_BY_PHASE.get(phase, 0),
                stale_anchor_probability=0,
                attention=np.ones(PATCH_COUNT, np.float32),
            )
            for phase in phases
        ]


class _ChecksumEngine:
    description = "scripted"
    worker_count = 1
    max_batch_size = 1

    def run_batch(self, inputs: Sequence[Array], *, use_all_cores: bool = False) -> list[Float32Array]:
        embeddings = _embed_contents([image.tobytes() for image in inputs[0]])
        patch_embeddings = embeddings[:, None].repeat(PATCH_COUNT, axis=1)
        return [embeddings, patch_embeddings, patch_embeddings]

    def close(self) -> None:
        pass


class _ChecksumEncoder(Encoder):
    def __init__(self) -> None:
        """The base class's constructor would open the user's cache."""
        self.name = DEFAULT_ENCODER
        self.layouts = LAYOUTS
        self.engine = _ChecksumEngine()

    def embed_text(self, phrases: Sequence[str]) -> Float32Array:
        return _embed_contents([phrase.encode() for phrase in phrases])


class _UniformAnticipator(Anticipator):
    def __init__(self) -> None:
        """It has no network, and so none of the fields."""

    def predict_next_action(self, history: Sequence[ActionRecord]) -> ActionForecast:
        return ActionForecast(dict.fromkeys(KINDS, 1 / len(KINDS)), [], GAP_PERCENTILE_SECONDS, used_video=False)


def _embed_contents(contents: Sequence[bytes]) -> Float32Array:
    """Return a unit vector for each of `contents`: a cosine wave whose frequency is its checksum."""
    checksums = np.array([zlib.crc32(content) for content in contents], np.float64)
    return l2_normalize(np.cos(checksums[:, None] * np.arange(CHANNEL_COUNT)))


def _compute_probabilities(phase: int) -> tuple[float, ...]:
    other_probability = (1 - SCRIPTED_PHASE_PROBABILITY) / (PHASE_COUNT - 1)
    return tuple(SCRIPTED_PHASE_PROBABILITY if index == phase else other_probability for index in range(PHASE_COUNT))
