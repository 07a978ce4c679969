"""Compiles the small networks, which run in OpenVINO on one CPU thread whatever the encoder's engine is."""

from pathlib import Path

from statecast_engines.engine import Engine
from statecast_engines.formats.anticipator_file import AnticipatorFile
from statecast_engines.formats.state_file import StateFile
from statecast_streaming.core.anticipation.anticipator import Anticipator
from statecast_streaming.core.states.state_model import StateModel


def compile_state_model(file: StateFile) -> StateModel:
    """Return the state model in `file`, compiled for one CPU thread."""
    return StateModel.from_file(file, compile_graph(file.export_onnx()))


def compile_anticipator(file: AnticipatorFile, encoder_name: str = "") -> Anticipator:
    """Return the anticipator in `file`, compiled for one CPU thread. `encoder_name` is the source of its embeddings."""
    return Anticipator.from_file(file, compile_graph(file.export_onnx()), encoder_name)


def compile_graph(onnx_path: Path) -> Engine:
    """Return an engine that runs a small network on one CPU thread."""
    from statecast_engines.backends.openvino_cpu import SingleThreadEngine  # Deferred: playback needs no OpenVINO.

    return SingleThreadEngine(onnx_path)
