"""Fake networks that need no weights. `support.media` makes the images that they read."""

import zlib

import numpy as np

from statecast_engines.encoder import Encoder
from statecast_engines.engine import l2_normalize
from statecast_engines.formats.anticipator_file import AnticipatorFile
from statecast_engines.formats.state_file import PHASE_COUNT, SHARED_OUTPUT_COUNT, StateShape
from statecast_engines.pictures import Grid, Layouts
from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1.storage_pb2 import ImageAssessment
from statecast_streaming.core.states.estimator import SceneThresholds
from statecast_streaming.core.states.frame_features import PROBE_NAMES, PatchProbes
from statecast_streaming.core.states.model_input import FRAME_CHANNEL_COUNT, PATCH_CHANNEL_COUNT
from statecast_streaming.core.states.query import QueryScore
from statecast_streaming.core.states.state_model import StateModel
from statecast_streaming.runtime.compilation import compile_anticipator
from statecast_streaming.runtime.models import Models
from statecast_streaming.runtime.verification.loading import load_verifier
from statecast_streaming.settings import LOCAL_VERIFIER, Settings
from statecast_streaming.storage.model_files import read_model_file
from support.media import GREY_LEVEL_STEP, PHASE_LETTERS
from support.verifiers import add_scripted_verifier

# The files in tests/fixtures store this name, and load only with an encoder that has it.
FAKE_ENCODER_NAME = "stand-in"
EMBEDDING_WIDTH = 32
LAYOUTS = Layouts(4, (Grid(8, 4), Grid(4, 8)))
# Every patch changes with the grey level, which must not count as a scene change.
ANY_SCENE_THRESHOLDS = SceneThresholds(-2, -2, -2)


class FakeEngine:
    """Maps each patch's mean colour to features. The first appearance channel is the patch's grey level, 0 to 1."""

    description = FAKE_ENCODER_NAME
    worker_count = 2
    max_batch_size = 1

    def __init__(self):
        self.projection = np.random.default_rng(0).normal(size=(3, EMBEDDING_WIDTH)).astype(np.float32)

    def run_batch(self, inputs, *, use_all_cores=False):
        pixels = inputs[0]
        colours = pixels.reshape(*pixels.shape[:2], -1, 3).mean(2, dtype=np.float32)
        patch_embeddings = l2_normalize(np.sin(colours / 100 @ self.projection + 1))
        grey_levels = colours.mean(-1, keepdims=True) / 255
        other_channels = l2_normalize(patch_embeddings[..., 1:]) * np.sqrt(1 - grey_levels**2)
        appearance = np.concatenate([grey_levels, other_channels], axis=-1)
        return [l2_normalize(patch_embeddings.mean(1)), patch_embeddings, appearance]

    def close(self):
        pass


class FakeEncoder(Encoder):
    """Gives each phrase a fixed random embedding."""

    def __init__(self):
        super().__init__(FAKE_ENCODER_NAME, LAYOUTS, FakeEngine())

    def embed_text(self, phrases):
        generators = [np.random.default_rng(zlib.crc32(phrase.encode())) for phrase in phrases]
        return l2_normalize(np.stack([generator.normal(size=EMBEDDING_WIDTH) for generator in generators]))


class GreyLevelNetwork:
    """A state network that predicts the phase from the grey level, which the fake probes give as the arm score."""

    def run_batch(self, inputs, *, use_all_cores=False):
        patches, _, _, cache = inputs
        grey_levels = patches[:, :, QueryScore.ARM].mean(1) * 255
        letter_indices = np.round(grey_levels / GREY_LEVEL_STEP - 0.5).astype(int).clip(0, len(PHASE_LETTERS) - 1)
        logits = 5 * np.eye(SHARED_OUTPUT_COUNT, dtype=np.float32)[letter_indices]
        logits[:, PHASE_COUNT:] = 0, -5  # Progress is one half, and the anchor is never stale.
        return [logits, np.ones(patches.shape[:2], np.float32), cache[:, :, 0]]


class FakeInspector:
    """Accepts every image. Scripted frames are uniformly grey, which the real inspector reports as blank."""

    def inspect(self, sample):
        return sample._replace(assessment=ImageAssessment(quality=pb.IMAGE_QUALITY_USABLE))


def create_fake_models():
    """Return the fake encoder and state model, with the shipped anticipator."""
    identity = np.eye(EMBEDDING_WIDTH, dtype=np.float32)
    zero = np.float32(0)
    probe_weights = identity[:, : len(PROBE_NAMES)]
    patch_probes = PatchProbes(identity[:, 1:], zero, probe_weights, np.zeros_like(probe_weights), zero)
    shape = StateShape(PATCH_CHANNEL_COUNT, FRAME_CHANNEL_COUNT)
    state_model = StateModel(shape, patch_probes, GreyLevelNetwork(), {}, scene_thresholds=ANY_SCENE_THRESHOLDS)
    anticipator = compile_anticipator(read_model_file(Settings().anticipator_model, AnticipatorFile.from_bytes))
    return Models(FakeEncoder(), state_model, anticipator, create_inspector=FakeInspector)


def load_fake_models(settings, *, needs_images=True, needs_verifier=False, is_live=True):
    """A replacement for `Models.load`. `--verifier local` gives a ScriptedVerifier, and a URL the real client."""
    models = create_fake_models()
    if not needs_verifier:
        return models
    if settings.verifier == LOCAL_VERIFIER:
        return add_scripted_verifier(models)
    return models.replace_verifier(load_verifier(settings, models.encoder, models.state_model))
