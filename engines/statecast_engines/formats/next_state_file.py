"""The next-state adapter's file format."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

from statecast_engines.engine import Array
from statecast_engines.formats.onnx_export import get_or_export_graph
from statecast_engines.formats.safetensors_file import FormatError, deserialize_arrays, serialize_arrays

FILE_KIND = "next-state model"
FORMAT_VERSION = 1
NETWORK_PREFIX = "network."
# The number of earlier steps that the adapter's `history` input holds.
MAX_HISTORY_LENGTH = 5


class ScoreWeights(NamedTuple):
    """The weight of each of CAST's three similarities in a candidate's score."""

    text: float
    continuity: float
    prediction: float


@dataclass(frozen=True)
class AdapterShape:
    """The architecture of an adapter. The field names are keys in the file."""

    channels: int
    """Channels of each input embedding and of the output."""
    width: int = 256
    """Hidden channels of each branch."""
    history: int = MAX_HISTORY_LENGTH
    """The number of earlier steps that it reads."""
    residual: bool = True
    """Whether the prediction is added to the anchor's embedding."""
    attends: bool = True
    """Whether it attends to the history. If not, the history's mean is one more input: the paper's early fusion."""


@dataclass(frozen=True)
class NextStateFile:
    """The content of a next-state model's file."""

    encoder: str
    """The name of the encoder that embedded the instructions."""
    uses_encoder_features: bool
    """Whether `encoder` also embedded the images. If not, the model was trained on precomputed features."""
    shape: AdapterShape
    weights: ScoreWeights
    arrays: dict[str, Array]
    """All arrays, by their stored names. Those of the adapter start with `NETWORK_PREFIX`."""
    training_digests: Sequence[str] = ()
    """The digests of the training videos. Empty if they were not recorded."""

    @classmethod
    def from_bytes(cls, content: bytes) -> NextStateFile:
        """Parse a file. Raises `FormatError` if it is corrupt, or of another kind or version."""
        metadata, arrays = deserialize_arrays(FILE_KIND, FORMAT_VERSION, content)
        try:
            return cls(
                encoder=metadata["encoder"],
                uses_encoder_features=metadata["own_features"],
                shape=AdapterShape(**metadata["shape"]),
                weights=ScoreWeights(*map(float, metadata["weights"])),
                arrays=arrays,
                training_digests=metadata.get("training_digests", ()),
            )
        except (KeyError, TypeError, ValueError) as error:
            raise FormatError(f"a damaged {FILE_KIND} file: its settings are incomplete") from error

    def to_bytes(self) -> bytes:
        """Return the file as it is stored."""
        metadata: dict[str, object] = {
            "encoder": self.encoder,
            "own_features": self.uses_encoder_features,
            "shape": asdict(self.shape),
            "weights": self.weights,
        }
        if self.training_digests:
            metadata["training_digests"] = self.training_digests
        return serialize_arrays(FILE_KIND, FORMAT_VERSION, metadata, self.arrays)

    def export_onnx(self) -> Path:
        """Return the path of the adapter's cached ONNX graph, after exporting it if necessary."""
        return get_or_export_graph("next_state", self)
