"""The features that are computed once for each frame, and shared by all of a stream's watches."""

from dataclasses import dataclass

import numpy as np

from statecast_engines.engine import Array, Float32Array, l2_normalize
from statecast_engines.pictures import Features, Grid

STATE_AXES = ("open", "fold", "cut")
"""The families of verbs that have fitted probes."""
PROBE_NAMES = ("arm", *(f"{axis} {aspect}" for axis in STATE_AXES for aspect in ("place", "state")))
"""For each axis, the "place" probe scores whether a patch shows such an object, and the "state" probe its state."""
ARM_PROBE_INDEX = PROBE_NAMES.index("arm")
# In standard deviations. A probe that was fitted on very few clips can score far beyond this on a new clip.
MAX_PROBE_SCORE = 20


@dataclass(frozen=True)
class FrameFeatures:
    """The features of one frame, or of several along a leading axis. Patches are in row-major order."""

    grid: Grid
    embedding: Float32Array
    """The whole frame, in the text encoder's space."""
    patch_embeddings: Float32Array
    """Each patch, in the text encoder's space."""
    patch_descriptors: Float32Array
    """A low-dimensional unit vector for each patch, for matching it in another frame."""
    probe_scores: Float32Array
    """Each patch's score on each of `PROBE_NAMES`, in standard deviations."""

    @property
    def arm_scores(self) -> Float32Array:
        """Each patch's score on the arm probe."""
        return self.probe_scores[..., ARM_PROBE_INDEX]

    def __getitem__(self, frame_indices: int | Array) -> FrameFeatures:
        return FrameFeatures(
            self.grid,
            self.embedding[frame_indices],
            self.patch_embeddings[frame_indices],
            self.patch_descriptors[frame_indices],
            self.probe_scores[frame_indices],
        )


@dataclass(frozen=True)
class PatchProbes:
    """Fitted linear maps from the encoder's patch features to descriptors and probe scores.

    The field names are keys in model files.
    """

    basis: Float32Array
    origin: Float32Array
    appearance_probes: Float32Array
    meaning_probes: Float32Array
    probe_bias: Float32Array

    def project_features(self, encoder_features: Features) -> FrameFeatures:
        """Return the features of one frame, or of several if `encoder_features` has a leading axis."""
        appearance = encoder_features.appearance
        patch_embeddings = encoder_features.meaning
        probe_scores = appearance @ self.appearance_probes + patch_embeddings @ self.meaning_probes + self.probe_bias
        return FrameFeatures(
            grid=encoder_features.grid,
            embedding=encoder_features.embedding,
            patch_embeddings=patch_embeddings,
            patch_descriptors=l2_normalize(appearance @ self.basis - self.origin),
            probe_scores=probe_scores.clip(-MAX_PROBE_SCORE, MAX_PROBE_SCORE),
        )


def compute_arm_odds(arm_scores: Float32Array) -> Float32Array:
    """Return the odds that each patch shows an arm. They are even at a score of 1."""
    return np.exp(2 * (arm_scores - 1))
