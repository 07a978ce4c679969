"""Builds an engine from an fp16 ONNX graph, and caches it. It needs no pycuda, and with TensorRT-RTX no GPU."""

import json
import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

from statecast_engines.backends.tensorrt.library import (
    RTX_LIBRARY,
    BuildTarget,
    check_result,
    get_compute_capabilities,
    get_tensorrt_logger,
    load_tensorrt,
)
from statecast_engines.caching.artifact_cache import compute_digest, get_cache_root, get_or_build_entry
from statecast_engines.engine import EngineError
from statecast_engines.loading.subprocess_executor import run_in_subprocess

CACHE_KIND = "tensorrt"
ENGINE_FILE = "model.engine"
METADATA_FILE = "about.json"
MAX_BATCH_SIZE = 32
# Kernels are selected for this size. Small batches are limited by launch overhead, which CUDA graphs remove.
OPTIMAL_BATCH_SIZE = 16
DYNAMIC_DIMENSION = -1
# Matrix products in fp32 would be slow, and norms in fp16 overflow. TensorRT would report neither as an error.
REQUIRED_DTYPES_BY_LAYER_TYPE = {"MATRIX_MULTIPLY": "HALF", "CONVOLUTION": "HALF", "NORMALIZATION": "FLOAT"}

log = logging.getLogger(__name__)


def compute_engine_key(graph_path: Path, target: BuildTarget) -> str:
    """Return the digest of the target, the graph, its external weights, and this file's source."""
    weight_paths = sorted(graph_path.parent.glob(f"{graph_path.name}.*"))
    return compute_digest(target, graph_path, *weight_paths, Path(__file__))


def get_engine_directory(graph_path: Path, target: BuildTarget) -> Path:
    """Return the engine's cache directory, which may be missing or corrupt."""
    return get_cache_root() / CACHE_KIND / compute_engine_key(graph_path, target)


def get_or_build_engine(graph_path: Path, target: BuildTarget) -> Path:
    """Return the cache directory that holds `ENGINE_FILE` and `METADATA_FILE`, after building them if necessary."""

    def build_in_subprocess(output_directory: Path) -> None:
        log.info("Building an engine with %s. This happens once, and can take minutes.", target)
        # The builder allocates gigabytes that it does not release.
        run_in_subprocess(f"{__name__}:build_engine", graph_path, target, output_directory)

    return get_or_build_entry(CACHE_KIND, compute_engine_key(graph_path, target), build_in_subprocess)


def build_engine(graph_path: Path, target: BuildTarget, output_directory: Path) -> None:
    """Write `ENGINE_FILE` and `METADATA_FILE`, or raise `EngineError`.

    The graph's batch size must be dynamic, which gives an engine for sizes 1 to `MAX_BATCH_SIZE`, or fixed at 1.
    """
    trt = load_tensorrt(target.library)
    trt_logger = get_tensorrt_logger(trt)
    builder = trt.Builder(trt_logger)
    # Precision then comes only from the graph's types, which is all that TensorRT 11 and TensorRT-RTX support.
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, trt_logger)  # It owns the weights, so it must outlive the build.
    if not parser.parse_from_file(str(graph_path)):
        cause = parser.get_error(0).desc() if parser.num_errors else trt_logger.last_error
        raise EngineError(f"TensorRT could not read {graph_path}: {cause}")
    _validate_layer_dtypes(network)

    config = builder.create_builder_config()
    inputs = [network.get_input(index) for index in range(network.num_inputs)]
    max_batch_size = 1
    if any(tensor.shape[0] != 1 for tensor in inputs):
        max_batch_size = MAX_BATCH_SIZE
        profile_index = config.add_optimization_profile(_create_batch_profile(builder, inputs))
        check_result(trt, profile_index >= 0, "add the optimization profile")
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED  # Keeps the layers' types, to be checked on loading.
    if target.library == RTX_LIBRARY:
        _configure_rtx_build(trt, config, target)

    serialized_engine = check_result(trt, builder.build_serialized_network(network, config), "build")
    (output_directory / ENGINE_FILE).write_bytes(serialized_engine)
    metadata = asdict(target) | {
        "inputs": [tensor.name for tensor in inputs],
        "outputs": [network.get_output(index).name for index in range(network.num_outputs)],
        "max_batch": max_batch_size,
    }
    (output_directory / METADATA_FILE).write_text(json.dumps(metadata, indent=2))


def _create_batch_profile(builder: Any, inputs: list[Any]) -> Any:
    profile = builder.create_optimization_profile()
    for tensor in inputs:
        batch_dimension, *row_shape = tensor.shape
        if batch_dimension != DYNAMIC_DIMENSION:
            raise EngineError(f"the graph's input {tensor.name} has a fixed batch size of {batch_dimension}")
        profile.set_shape(tensor.name, *((size, *row_shape) for size in (1, OPTIMAL_BATCH_SIZE, MAX_BATCH_SIZE)))
    return profile


def _configure_rtx_build(trt: Any, config: Any, target: BuildTarget) -> None:
    config.num_compute_capabilities = 1
    # A capability outside the library's list, such as Hopper's 9.0, can be built only for the local GPU.
    capability = get_compute_capabilities(trt).get(target.capability, trt.ComputeCapability.CURRENT)
    check_result(trt, config.set_compute_capability(capability, 0), f"set compute capability {target.capability}")
    config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)  # Stream capture needs it.


def _validate_layer_dtypes(network: Any) -> None:
    for layer in map(network.get_layer, range(network.num_layers)):
        layer_type = layer.type.name
        if layer_type not in REQUIRED_DTYPES_BY_LAYER_TYPE:
            continue
        required = REQUIRED_DTYPES_BY_LAYER_TYPE[layer_type]
        actual = layer.get_input(0).dtype.name
        if actual != required:
            raise EngineError(f"the graph's {layer_type} layer {layer.name} is {actual}, and must be {required}")
