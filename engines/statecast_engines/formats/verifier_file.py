"""The file format of the local verifier's head."""

from collections.abc import Sequence
from dataclasses import dataclass

from statecast_engines.engine import Array
from statecast_engines.formats.safetensors_file import FormatError, deserialize_arrays, serialize_arrays

FILE_KIND = "verifier head"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class VerifierFile:
    """The content of a head's file."""

    encoder: str
    """The name of the image encoder that it was fitted on."""
    nouns: Sequence[str]
    """The nouns that an instruction's are compared with, in the order of the array `noun_vectors`."""
    arrays: dict[str, Array]
    training_digests: Sequence[str] = ()
    """The digests of the training videos."""

    @classmethod
    def from_bytes(cls, content: bytes) -> VerifierFile:
        """Parse a file. Raises `FormatError` if it is corrupt, or of another kind or version."""
        metadata, arrays = deserialize_arrays(FILE_KIND, FORMAT_VERSION, content)
        try:
            return cls(metadata["encoder"], metadata["nouns"], arrays, metadata["training_digests"])
        except KeyError as error:
            raise FormatError(f"a damaged {FILE_KIND} file: its settings are incomplete") from error

    def to_bytes(self) -> bytes:
        """Return the file as it is stored."""
        metadata = {"encoder": self.encoder, "nouns": self.nouns, "training_digests": self.training_digests}
        return serialize_arrays(FILE_KIND, FORMAT_VERSION, metadata, self.arrays)
