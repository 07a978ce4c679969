"""Selects the video model's precision for a back end, loads it, and validates it before use."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from statecast_engines.backends import openvino_cpu
from statecast_engines.backends.openvino_background import BackgroundEngine
from statecast_engines.backends.tensorrt.build import get_or_build_engine
from statecast_engines.backends.tensorrt.runner import TensorRtEngine
from statecast_engines.caching.artifact_cache import compute_digest
from statecast_engines.caching.checksums import is_entry_intact
from statecast_engines.caching.value_cache import ValueCache
from statecast_engines.engine import Array, Engine, EngineError, Float32Array
from statecast_engines.loading.engine_selection import (
    MIN_FP16_COSINE,
    Backend,
    EngineName,
    EngineSelection,
    close_on_error,
    load_with_fallback,
)
from statecast_engines.loading.export_config import ONNX_FILE, VIDEO_REFERENCE_FILE, Precision, VideoExportConfig
from statecast_engines.loading.validation import generate_test_clips, validate_video_engine

# In a simulation of int8 weights and activations, the test clip's lowest cosine is about 0.99.
MIN_OPENVINO_COSINE = 0.97
MAX_VALIDATION_RECORD_COUNT = 256

log = logging.getLogger(__name__)


def select_and_load_video_engine(
    frame_count: int,
    image_size: int,
    engine_name: EngineName,
    *,
    exact: bool = False,
    max_core_count: int | None = None,
) -> tuple[EngineSelection[VideoExportConfig], Engine]:
    """Return the selection and its validated engine. The parameters are those of `open_video_encoder`."""
    select_variant = partial(_select_variant, frame_count, image_size, exact=exact)
    load_engine = partial(_load_engine, exact=exact, max_core_count=max_core_count)
    return load_with_fallback(engine_name, select_variant, load_engine, exact=exact)


def _select_variant(
    frame_count: int, image_size: int, backend: Backend, *, exact: bool
) -> EngineSelection[VideoExportConfig]:
    """Return the variant that `backend` runs. On OpenVINO the weights are int8 even without VNNI, to save memory."""
    precision: Precision = "fp32"
    if backend.engine_name == "tensorrt":
        precision = "fp16"
    elif backend.engine_name == "openvino" and not exact:
        precision = "int8"
    config = VideoExportConfig(frame_count, image_size, precision)
    return EngineSelection(backend.engine_name, config, backend.reason, backend.target)


def _load_engine(selection: EngineSelection[VideoExportConfig], *, exact: bool, max_core_count: int | None) -> Engine:
    """Return the engine for `selection`. Raises `EngineError` if it disagrees with fp32 torch on the test clip."""
    config = selection.export_config
    test_clips = generate_test_clips(config.frame_count, config.image_size)
    if selection.engine_name == "torch":
        return _load_torch_engine(config, test_clips, exact=exact)
    graph_path = config.get_or_build_export() / ONNX_FILE
    with np.load(graph_path.with_name(VIDEO_REFERENCE_FILE)) as reference:
        expected_outputs = list(reference.values())
    if selection.target:
        engine = TensorRtEngine(get_or_build_engine(graph_path, selection.target), selection.target)
        return _validate_or_close(engine, test_clips, expected_outputs, MIN_FP16_COSINE)
    core_count = openvino_cpu.count_usable_cores(max_core_count)
    return _load_openvino_engine(graph_path, config.precision, core_count, test_clips, expected_outputs)


def _load_torch_engine(config: VideoExportConfig, test_clips: Array, *, exact: bool) -> Engine:
    from statecast_engines.backends.torch_eager import TorchEngine
    from statecast_engines.networks.video_export import load_pretrained_tower

    engine = TorchEngine(load_pretrained_tower(config), [test_clips], max_accelerator_batch_size=1, exact=exact)
    if engine.reference_outputs is None:
        return engine
    return _validate_or_close(engine, test_clips, engine.reference_outputs, MIN_FP16_COSINE)


def _load_openvino_engine(
    graph_path: Path, precision: Precision, core_count: int, test_clips: Array, expected_outputs: Sequence[Float32Array]
) -> Engine:
    if precision == "int8" and openvino_cpu.has_fast_int8():
        try:
            engine = BackgroundEngine(graph_path, "int8", core_count)
            return _validate_once(engine, graph_path.parent, test_clips, expected_outputs)
        except EngineError as error:
            log.warning("The video model will compute in fp32, which is slower, because int8 failed: %s", error)
    engine = BackgroundEngine(graph_path, "int8 weights" if precision == "int8" else "fp32", core_count)
    return _validate_once(engine, graph_path.parent, test_clips, expected_outputs)


def _validate_once(
    engine: BackgroundEngine, export_directory: Path, test_clips: Array, expected_outputs: Sequence[Float32Array]
) -> Engine:
    """The test clip takes seconds. It is skipped if this intact export has passed with this processor and OpenVINO."""
    records = ValueCache("validations", MAX_VALIDATION_RECORD_COUNT)
    key = compute_digest(export_directory.name, engine.description, openvino_cpu.OPENVINO_VERSION, MIN_OPENVINO_COSINE)
    with close_on_error(engine):
        if records.read_value(key) and is_entry_intact(export_directory, read_all_files=True):
            engine.compile_graph()
        else:
            validate_video_engine(engine, test_clips, expected_outputs, MIN_OPENVINO_COSINE)
            records.write_values({key: engine.description.encode()})
    return engine


def _validate_or_close(
    engine: Engine, test_clips: Array, expected_outputs: Sequence[Float32Array], min_cosine: float
) -> Engine:
    with close_on_error(engine):
        validate_video_engine(engine, test_clips, expected_outputs, min_cosine)
    return engine
