"""Named arrays with JSON metadata, in the safetensors format. Reading such a file cannot execute code."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from statecast_engines.engine import Array

HEADER_LENGTH_BYTES = 8
METADATA_KEY = "statecast"


class FormatError(Exception):
    """The bytes are corrupt, or are not of the expected file kind or format version."""


def serialize_arrays(kind: str, version: int, metadata: Mapping[str, object], arrays: Mapping[str, Array]) -> bytes:
    """Return a file's content, tagged with its `kind` and format `version`. `metadata` must be JSON-serializable."""
    metadata_json = json.dumps({"kind": kind, "version": version, **metadata})
    contiguous_arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    return safetensors.numpy.save(contiguous_arrays, {METADATA_KEY: metadata_json})


def deserialize_arrays(kind: str, version: int, content: bytes) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return the metadata and the arrays in `content`.

    Raises `FormatError` unless the file has this `kind` and format `version`, and all its values are finite.
    """
    try:
        arrays = safetensors.numpy.load(content)
        metadata = _parse_metadata(content)
        actual_kind = metadata["kind"]
        actual_version = metadata["version"]
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise FormatError(f"not a Statecast {kind} file, or a damaged one") from error
    if actual_kind != kind:
        raise FormatError(f"a {actual_kind} file, not a {kind} file")
    if actual_version != version:
        raise FormatError(f"{kind} format {actual_version}, but this release reads format {version}; upgrade Statecast")
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise FormatError(f"a damaged {kind} file: some values are not finite")
    return metadata, arrays


def select_arrays_by_prefix(arrays: Mapping[str, Array], prefix: str) -> dict[str, Array]:
    """Return the arrays whose names start with `prefix`, keyed by the rest of the name."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def _parse_metadata(content: bytes) -> Any:
    """Parse the header directly, because the library reads metadata only from a path."""
    header_length = int.from_bytes(content[:HEADER_LENGTH_BYTES], "little")
    header = json.loads(content[HEADER_LENGTH_BYTES:][:header_length])
    return json.loads(header["__metadata__"][METADATA_KEY])
