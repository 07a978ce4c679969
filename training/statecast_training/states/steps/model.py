"""An ensemble of state networks that read a recording at different time scales."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from statecast_engines.engine import Array
from statecast_engines.formats.safetensors_file import deserialize_arrays, serialize_arrays
from statecast_engines.formats.state_file import StateShape
from statecast_engines.networks.states import StateNetwork, get_weight_arrays, load_state_network_from_arrays
from statecast_training.states.steps.recordings import BACKGROUND_LABEL

FILE_KIND = "step model"
FORMAT_VERSION = 1
# Attention decays with time. Tokens are given this nominal interval, so that attention can span a whole task.
TOKEN_INTERVAL_SECONDS = 0.05
BLOCK_TOKEN_COUNT = 512
# Both were chosen on CaptainCook4D's validation split. A mean of logits favours the most frequent class, background.
SMOOTHING_SECONDS = 2.5
BACKGROUND_LOGIT_PENALTY = 0.5


class TimeScale(NamedTuple):
    """How a recording is turned into tokens. The fields are keys in model files."""

    stride: int
    """The seconds from one token to the next."""
    spans: Sequence[int]
    """A token holds the features of its second and, for each span, their mean over that many seconds up to it."""

    @property
    def vectors_per_token(self) -> int:
        """The number of feature vectors that are concatenated in a token's input."""
        return 1 + len(self.spans)


def build_token_inputs(features: Array, spans: Sequence[int], seconds: Array) -> Array:
    """Return a float32 row for each of `seconds`: its features, followed by their trailing mean over each span."""
    prefix_sums = torch.from_numpy(np.concatenate([np.zeros_like(features[:1]), features])).cumsum(0).numpy()
    vectors = [features[seconds]]
    for span in spans:
        lengths = np.minimum(span, seconds + 1)
        vectors.append((prefix_sums[seconds + 1] - prefix_sums[seconds + 1 - lengths]) / lengths[:, None])
    return np.concatenate(vectors, axis=1, dtype=np.float32)


def compute_logits(network: StateNetwork, inputs: Tensor) -> Tensor:
    """Return each token's class logits. The axes of `inputs` are sequence, token and channel."""
    offsets = torch.arange(inputs.shape[1], device=inputs.device)[None] * TOKEN_INTERVAL_SECONDS
    return network.predict_sequences(network.embed_frames(inputs), offsets)


@dataclass(frozen=True)
class EnsembleMember:
    """One network, and the time scale at which it reads."""

    scale: TimeScale
    network: StateNetwork

    @property
    def is_bidirectional(self) -> bool:
        """Whether its output for a second depends on later seconds."""
        return bool(self.network.shape.ahead)

    @torch.no_grad()
    def compute_log_probabilities(self, features: Array) -> Array:
        """Return an array of shape (seconds, classes).

        The seconds are split into `stride` interleaved sequences, so that every second is a token of one sequence.
        """
        stride = self.scale.stride
        inputs = torch.from_numpy(build_token_inputs(features, self.scale.spans, np.arange(len(features))))
        logits = torch.empty(len(inputs), self.network.shape.outputs)
        for first_second in range(stride):
            logits[first_second::stride] = self._compute_sequence_logits(inputs[first_second::stride])
        return logits.log_softmax(-1).numpy()

    def _compute_sequence_logits(self, inputs: Tensor) -> Tensor:
        """Process a sequence in blocks, each with the context that the network can reach, to bound memory use."""
        shape = self.network.shape
        logits = torch.empty(len(inputs), shape.outputs)
        for block_start in range(0, len(inputs), BLOCK_TOKEN_COUNT):
            block_end = block_start + BLOCK_TOKEN_COUNT
            context_start = max(0, block_start - shape.layers * shape.window)
            context_end = block_end + shape.layers * shape.ahead
            context_logits = compute_logits(self.network, inputs[None, context_start:context_end])[0]
            logits[block_start:block_end] = context_logits[block_start - context_start : block_end - context_start]
        return logits


@dataclass(frozen=True)
class StepModel:
    """Labels each second of a recording with a step, by averaging the log probabilities of its members."""

    classes: list[str]
    """The names of the steps."""
    members: list[EnsembleMember]
    """Both causal and bidirectional ones."""
    training_digests: Sequence[str] = ()
    """These identify the training videos. Empty if they were not recorded."""

    @property
    def channel_count(self) -> int:
        """The number of feature channels that the model expects for each second."""
        member = self.members[0]
        return member.network.shape.frame_channels // member.scale.vectors_per_token

    def predict_labels(self, features: Array, *, use_hindsight: bool = False) -> Array:
        """Return each second's label, as in `StepRecording.build_labels`. Only hindsight reads later seconds."""
        members = [member for member in self.members if member.is_bidirectional == use_hindsight]
        logits = np.mean([member.compute_log_probabilities(features) for member in members], axis=0)
        logits[:, BACKGROUND_LABEL] -= BACKGROUND_LOGIT_PENALTY
        scores = _smooth_exponentially(np.exp(logits))
        if use_hindsight:
            scores = _smooth_exponentially(scores[::-1])[::-1]
        return np.asarray(scores.argmax(1))

    def to_bytes(self) -> bytes:
        """Return the content of a safetensors file."""
        arrays: dict[str, Array] = {}
        for index, member in enumerate(self.members):
            arrays |= get_weight_arrays(member.network, f"{index}.")
        members = [{"scale": member.scale._asdict(), "shape": asdict(member.network.shape)} for member in self.members]
        metadata = {"classes": self.classes, "members": members, "training_digests": self.training_digests}
        return serialize_arrays(FILE_KIND, FORMAT_VERSION, metadata, arrays)

    @classmethod
    def from_bytes(cls, content: bytes) -> StepModel:
        """Parse what `to_bytes` returned. Raises `FormatError` for a file of another kind or version."""
        metadata, arrays = deserialize_arrays(FILE_KIND, FORMAT_VERSION, content)
        members = []
        for index, entry in enumerate(metadata["members"]):
            network = load_state_network_from_arrays(StateShape.from_dict(entry["shape"]), arrays, f"{index}.")
            members.append(EnsembleMember(TimeScale(**entry["scale"]), network))
        return cls(metadata["classes"], members, metadata.get("training_digests", ()))


def _smooth_exponentially(scores: Array) -> Array:
    smoothed = scores.copy()
    for second in range(1, len(smoothed)):
        smoothed[second] = smoothed[second - 1] + (scores[second] - smoothed[second - 1]) / SMOOTHING_SECONDS
    return smoothed
