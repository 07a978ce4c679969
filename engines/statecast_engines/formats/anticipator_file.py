"""The anticipator's file format, and the layout of its network's inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from statecast_engines.engine import Array
from statecast_engines.formats.onnx_export import get_or_export_graph
from statecast_engines.formats.safetensors_file import deserialize_arrays, select_arrays_by_prefix, serialize_arrays

FILE_KIND = "anticipator"
FORMAT_VERSION = 2
NETWORK_PREFIX = "network."

# OSCA's nine classes of state change, in the order of the network's inputs and outputs.
KINDS = ("activate", "deactivate", "deposit", "remove", "construct", "deconstruct", "deform", "other", "none")
# The quantiles at which the network predicts the time to the next action.
PERCENTILES = (0.1, 0.5, 0.9)
# The number of past actions that the exported graph takes.
MAX_HISTORY_LENGTH = 128
WORD_WIDTH = 64
VISUAL_WIDTH = 32

# The channels of one past action: its verb and noun vectors, its one-hot kind, its visual embedding, and four scalars.
WORD_SLICE = slice(0, 2 * WORD_WIDTH)
KIND_SLICE = slice(WORD_SLICE.stop, WORD_SLICE.stop + len(KINDS))
VISUAL_SLICE = slice(KIND_SLICE.stop, KIND_SLICE.stop + VISUAL_WIDTH)
IS_START_TOKEN_INDEX = VISUAL_SLICE.stop
IS_RECOGNISED_INDEX = IS_START_TOKEN_INDEX + 1
# The gap is the time in seconds since the previous action's start.
HAS_GAP_INDEX = IS_RECOGNISED_INDEX + 1
LOG_GAP_INDEX = HAS_GAP_INDEX + 1
ACTION_CHANNELS = LOG_GAP_INDEX + 1
# The channels that relate one past action to the latest one.
PAIR_CHANNELS = 20


class WordPieceTable(NamedTuple):
    """A WordPiece vocabulary, with an int8 row of `vectors` for each token."""

    tokens: list[str]
    vectors: Array

    @property
    def whole_words(self) -> list[str]:
        """The tokens that are words, as opposed to suffixes, digits or punctuation."""
        return [token for token in self.tokens if token.isalpha()]


class VisualProjection(NamedTuple):
    """Reduces an embedding of `encoder` to `VISUAL_WIDTH` channels: `(embedding - origin) @ basis`."""

    encoder: str
    origin: Array
    basis: Array


class ActionVocabulary(NamedTuple):
    """The verbs and nouns that can be predicted before they occur on a stream. None represents all other words."""

    verbs: list[tuple[str | None, str]]
    """Pairs of a verb and its kind."""
    nouns: list[str | None]


@dataclass(frozen=True)
class AnticipatorFile:
    """The content of an anticipator's file."""

    word_pieces: WordPieceTable
    visual_projection: VisualProjection | None
    """None for a model that was trained without video."""
    vocabulary: ActionVocabulary
    member_count: int
    """The number of networks in the ensemble."""
    network_weights: dict[str, Array]
    """The ensemble's `state_dict`."""
    training_digests: Sequence[str] = ()
    """The digests of the training videos. Empty if they were not recorded."""

    @classmethod
    def from_bytes(cls, content: bytes) -> AnticipatorFile:
        """Parse a file. Raises `FormatError` if it is corrupt, or of another kind or version."""
        metadata, arrays = deserialize_arrays(FILE_KIND, FORMAT_VERSION, content)
        visual_projection = None
        if "basis" in arrays:
            visual_projection = VisualProjection(metadata["encoder"], arrays["origin"], arrays["basis"])
        return cls(
            word_pieces=WordPieceTable(metadata["pieces"].split(), arrays["pieces"]),
            visual_projection=visual_projection,
            vocabulary=ActionVocabulary([(verb, kind) for verb, kind in metadata["verbs"]], metadata["nouns"]),
            member_count=metadata["members"],
            network_weights=select_arrays_by_prefix(arrays, NETWORK_PREFIX),
            training_digests=metadata.get("training_digests", ()),
        )

    def to_bytes(self) -> bytes:
        """Return the file as it is stored."""
        metadata: dict[str, object] = {
            "pieces": " ".join(self.word_pieces.tokens),
            "members": self.member_count,
            "verbs": self.vocabulary.verbs,
            "nouns": self.vocabulary.nouns,
        }
        arrays = {"pieces": self.word_pieces.vectors}
        arrays |= {NETWORK_PREFIX + name: array for name, array in self.network_weights.items()}
        if self.visual_projection:
            metadata["encoder"] = self.visual_projection.encoder
            arrays["origin"] = self.visual_projection.origin
            arrays["basis"] = self.visual_projection.basis
        if self.training_digests:
            metadata["training_digests"] = self.training_digests
        return serialize_arrays(FILE_KIND, FORMAT_VERSION, metadata, arrays)

    def export_onnx(self) -> Path:
        """Return the path of the ensemble's cached ONNX graph, after exporting it if necessary."""
        return get_or_export_graph("anticipator", self)
