"""Exports a small network's file to ONNX in a subprocess, and caches the graph."""

from pathlib import Path
from typing import Protocol

from statecast_engines.caching.artifact_cache import compute_digest, get_or_build_entry
from statecast_engines.loading.export_config import ONNX_FILE, PACKAGE_DIRECTORY
from statecast_engines.loading.subprocess_executor import run_in_subprocess


class ModelFile(Protocol):
    """The picklable content of a small network's file."""

    def to_bytes(self) -> bytes:
        """Return the file as it is stored."""


def get_or_export_graph(network_name: str, model_file: ModelFile) -> Path:
    """Return the path of the ONNX graph of `networks/{network_name}.py` with the weights of `model_file`.

    On a cache miss, that module's `export_{network_name}(model_file, path)` writes it.
    """

    def export_graph(directory: Path) -> None:
        function_name = f"statecast_engines.networks.{network_name}:export_{network_name}"
        run_in_subprocess(function_name, model_file, directory / ONNX_FILE)

    cache_key = compute_digest(model_file.to_bytes(), PACKAGE_DIRECTORY / "networks" / f"{network_name}.py")
    return get_or_build_entry(network_name, cache_key, export_graph) / ONNX_FILE
