"""Runs an encoder's text tower in a process of its own: in OpenVINO for SigLIP 2, and otherwise in torch."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from statecast_engines.caching.artifact_cache import compute_digest, discard_entry_if_corrupt
from statecast_engines.caching.revisions import get_encoder_revision
from statecast_engines.engine import EngineError, Float32Array
from statecast_engines.loading.export_config import DEFAULT_ENCODER, TextExportConfig
from statecast_engines.loading.subprocess_executor import DEFAULT_NICE_INCREMENT, SubprocessExecutor

EXPORTED_FUNCTION = "statecast_engines.text.exported_tower:embed_phrases"
TORCH_FUNCTION = "statecast_engines.networks.pretrained:embed_text"
DOWNLOADING_TORCH_FUNCTION = "statecast_engines.networks.downloads:embed_text"
# A torch process takes seconds to start and gigabytes to keep, and a planner sends a new instruction with every step.
TORCH_IDLE_TIMEOUT_SECONDS = 120


class TextModel(Protocol):
    """A text tower, whose process starts on demand."""

    @property
    def digest(self) -> str:
        """Identifies the embeddings that it computes."""

    def prepare_files(self) -> list[Path]:
        """Export the tower, if it has an export that is not cached. Return its cache entries."""

    def embed_phrases(self, phrases: Sequence[str]) -> Float32Array:
        """Return a unit vector for each phrase, or raise `EngineError`. Only one thread at a time may call it."""

    def close(self) -> None:
        """Kill the process. A call that is in progress raises `EngineError`, as does every later one."""


def create_text_model(
    encoder_name: str, *, exact: bool = False, max_core_count: int | None = None, low_priority: bool = True
) -> TextModel:
    """Return the text tower of an open_clip model, without loading it. With `low_priority` it yields to frames.

    The default encoder, whose quantization error is known, is int8 unless `exact` is set. All others are fp32.
    """
    nice_increment = DEFAULT_NICE_INCREMENT if low_priority else 0
    if "SigLIP2" not in encoder_name:
        return TorchTextModel(encoder_name, nice_increment)
    config = TextExportConfig(encoder_name, "int8" if encoder_name == DEFAULT_ENCODER and not exact else "fp32")
    return ExportedTextModel(config, max_core_count, nice_increment)


class ExportedTextModel:
    """The `TextModel` of an export. Its process stays until `close`, and a corrupt export is made again."""

    def __init__(self, config: TextExportConfig, max_core_count: int | None, nice_increment: int) -> None:
        self.digest = config.cache_key
        self._config = config
        self._max_core_count = max_core_count
        self._executor = SubprocessExecutor(
            offline=True, idle_timeout_seconds=threading.TIMEOUT_MAX, nice_increment=nice_increment
        )

    def prepare_files(self) -> list[Path]:
        """See `TextModel`."""
        return [self._config.get_or_build_export()]

    def embed_phrases(self, phrases: Sequence[str]) -> Float32Array:
        """See `TextModel`."""
        directory = self._config.get_or_build_export()
        try:
            return self._run_export(phrases, directory)
        except EngineError:
            self._executor.terminate_process()  # It may have compiled a corrupt graph.
            if not discard_entry_if_corrupt(directory):
                raise
        return self._run_export(phrases, self._config.get_or_build_export())

    def close(self) -> None:
        """See `TextModel`."""
        self._executor.close()

    def _run_export(self, phrases: Sequence[str], directory: Path) -> Float32Array:
        embeddings: Float32Array = self._executor.run_function(
            EXPORTED_FUNCTION, phrases, directory, self._config.precision, self._max_core_count
        )
        return embeddings


class TorchTextModel:
    """The `TextModel` of any open_clip model. It uses the network only if the model's files are missing or corrupt."""

    def __init__(self, encoder_name: str, nice_increment: int) -> None:
        self.digest = compute_digest(encoder_name, get_encoder_revision(encoder_name))
        self._encoder_name = encoder_name
        self._offline_executor = SubprocessExecutor(
            offline=True, idle_timeout_seconds=TORCH_IDLE_TIMEOUT_SECONDS, nice_increment=nice_increment
        )
        self._download_executor = SubprocessExecutor(idle_timeout_seconds=0, nice_increment=nice_increment)

    def prepare_files(self) -> list[Path]:
        """Return no entry: torch reads the downloaded files."""
        return []

    def embed_phrases(self, phrases: Sequence[str]) -> Float32Array:
        """See `TextModel`."""
        try:
            return self._run_tower(self._offline_executor, TORCH_FUNCTION, phrases)
        except EngineError:
            self._offline_executor.terminate_process()
        return self._run_tower(self._download_executor, DOWNLOADING_TORCH_FUNCTION, phrases)

    def close(self) -> None:
        """See `TextModel`."""
        self._offline_executor.close()
        self._download_executor.close()

    def _run_tower(self, executor: SubprocessExecutor, function_name: str, phrases: Sequence[str]) -> Float32Array:
        embeddings: Float32Array = executor.run_function(function_name, self._encoder_name, list(phrases))
        return embeddings
