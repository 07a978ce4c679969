"""Reads a model file, and reports a failure as invalid input."""

from collections.abc import Callable
from pathlib import Path

from statecast_engines.formats.safetensors_file import FormatError
from statecast_streaming.errors import InvalidInput


def read_model_file[ModelFile](path: Path, deserialize: Callable[[bytes], ModelFile]) -> ModelFile:
    """Return `deserialize` of the file's content. Raises `InvalidInput` if it is unreadable or in another format."""
    try:
        return deserialize(path.read_bytes())
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from error
    except FormatError as error:
        raise InvalidInput(f"{path} is {error}") from error
