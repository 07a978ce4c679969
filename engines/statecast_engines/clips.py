"""The video model's input and outputs."""

from dataclasses import dataclass

from statecast_engines.engine import Float32Array

PATCH_SIZE = 16
# A token, or tubelet, covers one patch in this many consecutive frames.
TUBELET_FRAME_COUNT = 2


@dataclass(frozen=True)
class VideoFeatures:
    """The video model's outputs for one clip. None of them is normalized."""

    template_logits: Float32Array
    """The logit of each of Something-Something's action templates: (174,)."""
    embedding: Float32Array
    """The classifier's input, pooled from all tokens: (1024,)."""
    tubelet_embeddings: Float32Array
    """The mean token of each pair of frames: (frame count / 2, 1024)."""
