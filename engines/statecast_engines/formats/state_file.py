"""The state model's file format, and the layout of its network's outputs."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from statecast_engines.engine import Array
from statecast_engines.formats.onnx_export import get_or_export_graph
from statecast_engines.formats.safetensors_file import deserialize_arrays, select_arrays_by_prefix, serialize_arrays

FILE_KIND = "state model"
FORMAT_VERSION = 1
# Prefixes of the array names of the causal network and of the bidirectional one.
NETWORK_PREFIX = "network."
HINDSIGHT_PREFIX = "hindsight."
# The number of later frames that each layer of the bidirectional network attends to.
HINDSIGHT_FRAME_COUNT = 32

# The shared outputs are logits: background, initial, transitioning and end; then progress; then a stale anchor.
PHASE_COUNT = 4
PROGRESS_INDEX = 4
STALE_ANCHOR_INDEX = 5
SHARED_OUTPUT_COUNT = 6


@dataclass(frozen=True)
class StateShape:
    """The architecture of a state network. The field names are keys in the file."""

    patch_channels: int
    """Input channels of each patch. Zero for a network that reads only whole frames."""
    frame_channels: int
    """Input channels of each frame."""
    patch_width: int = 24
    """Hidden channels of each patch."""
    width: int = 48
    """Channels of a frame's token."""
    heads: int = 4
    layers: int = 2
    window: int = 16
    """The number of earlier frames that each layer attends to."""
    ahead: int = 0
    """The number of later frames that each layer attends to. It must be 0 for a live stream."""
    outputs: int = SHARED_OUTPUT_COUNT
    """The number of outputs that all tasks share."""
    tasks: tuple[str, ...] = ()
    """The verbs or changes that have a dedicated head. Their phase logits follow the shared outputs."""

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> StateShape:
        """Restore a shape from its JSON form, in which `tasks` is a list."""
        return replace(cls(**fields), tasks=tuple(fields.get("tasks", ())))

    def get_head_index(self, *task_names: str) -> int:
        """Return the output index of the first phase logit of the first task that has a head, or else 0 (shared)."""
        for task_name in task_names:
            if task_name in self.tasks:
                return self.outputs + PHASE_COUNT * self.tasks.index(task_name)
        return 0


@dataclass(frozen=True)
class StateFile:
    """The content of a state model's file."""

    encoder: str
    """The name of the encoder whose features the model was trained on."""
    shape: StateShape
    vocabulary: list[str]
    arrays: dict[str, Array]
    """All weights, by their stored names, which include a prefix such as `NETWORK_PREFIX`."""
    training: dict[str, Any] = field(default_factory=dict)
    """A record of the training configuration."""

    @classmethod
    def from_bytes(cls, content: bytes) -> StateFile:
        """Parse a file. Raises `FormatError` if it is corrupt, or of another kind or version."""
        metadata, arrays = deserialize_arrays(FILE_KIND, FORMAT_VERSION, content)
        shape = StateShape.from_dict(metadata["shape"])
        return cls(metadata["encoder"], shape, metadata["vocabulary"], arrays, metadata.get("training", {}))

    def to_bytes(self) -> bytes:
        """Return the file as it is stored."""
        metadata = {
            "encoder": self.encoder,
            "shape": asdict(self.shape),
            "vocabulary": self.vocabulary,
            "training": self.training,
        }
        return serialize_arrays(FILE_KIND, FORMAT_VERSION, metadata, self.arrays)

    def extract_hindsight_file(self) -> StateFile | None:
        """Return the bidirectional network that is stored beside the causal one, or None if there is none."""
        hindsight_weights = select_arrays_by_prefix(self.arrays, HINDSIGHT_PREFIX)
        if not hindsight_weights:
            return None
        arrays = {NETWORK_PREFIX + name: array for name, array in hindsight_weights.items()}
        return StateFile(self.encoder, replace(self.shape, ahead=HINDSIGHT_FRAME_COUNT), [], arrays)

    def export_onnx(self) -> Path:
        """Return the path of the cached ONNX graph of one time step, after exporting it if necessary."""
        return get_or_export_graph("states", self)
