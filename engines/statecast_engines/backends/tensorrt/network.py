"""A deserialized TensorRT engine, with fixed buffers on the GPU and a CUDA graph for each batch size."""

import json
import logging
import math
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from statecast_engines.backends.tensorrt.build import ENGINE_FILE, MAX_BATCH_SIZE, METADATA_FILE
from statecast_engines.backends.tensorrt.driver import CudaGraph
from statecast_engines.backends.tensorrt.library import RTX_LIBRARY, check_result, get_tensorrt_logger, load_tensorrt
from statecast_engines.caching.artifact_cache import get_cache_root
from statecast_engines.caching.atomic_write import write_atomically
from statecast_engines.engine import EngineError

# Each size costs an execution context, so batches are padded up to one of these, by less than half their size.
BATCH_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, MAX_BATCH_SIZE)
STREAM_NON_BLOCKING = 1
# For an engine that is fused into a few blocks, the inspector lists only the fp32 tensors at their boundaries. Up to
# this many therefore do not show that the engine computes in fp32.
MAX_BOUNDARY_TENSOR_COUNT = 16
REBUILD_HINT = "(delete it to build it again)"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TensorSpec:
    """An input or output of the engine."""

    name: str
    row_shape: tuple[int, ...]
    """The shape without the batch axis."""
    dtype: np.dtype[Any]

    def count_bytes(self, row_count: int) -> int:
        """Return the size of a batch of `row_count` rows."""
        return row_count * math.prod(self.row_shape) * self.dtype.itemsize


def count_tensor_precisions(layers_json: str) -> Counter[str]:
    """Count the fp16 and fp32 tensors in the engine inspector's report, whose wording varies between versions."""
    formats = re.findall(r'Datatype"\s*:\s*"([^"]*)"', layers_json)
    patterns = {"fp16": r"\b(Half|FP16)\b", "fp32": r"\b(Float|FP32)\b"}
    return Counter(precision for precision, pattern in patterns.items() for text in formats if re.search(pattern, text))


class LoadedNetwork:
    """Runs the engine on `buffers`. It must be created, used and freed in the thread of the CUDA context."""

    def __init__(self, cuda: Any) -> None:
        self._cuda = cuda
        self.stream = cuda.Stream(STREAM_NON_BLOCKING)
        self.buffers: dict[TensorSpec, Any] = {}
        """The GPU memory of each input and output, for `max_batch_size` rows."""
        self._graphs: dict[int, CudaGraph] = {}
        self._contexts: dict[int, Any] = {}
        self._engine: Any = None
        self._context_config: Any = None
        self._kernel_cache: Any = None

    def load_engine(self, engine_directory: Path) -> None:
        """Deserialize the engine, allocate its buffers and capture its graphs. Call `close` even if this fails."""
        metadata = json.loads((engine_directory / METADATA_FILE).read_bytes())
        self.max_batch_size: int = metadata["max_batch"]
        batch_sizes = [size for size in BATCH_SIZES if size <= self.max_batch_size]
        self._trt = load_tensorrt(metadata["library"])
        self._deserialize_engine(engine_directory)
        self.inputs = [self._create_spec(name, self._engine.get_tensor_shape(name)) for name in metadata["inputs"]]
        self._context_config = self._trt.ExecutionContextAllocationStrategy.USER_MANAGED
        kernel_cache_path = get_cache_root() / "tensorrt-kernels" / f"{engine_directory.name}.bin"
        if metadata["library"] == RTX_LIBRARY:
            self._configure_rtx(kernel_cache_path)
        # A graph records its context's state, so NVIDIA advises a context for each graph, with shared scratch memory.
        for batch_size in batch_sizes:
            self._add_context(batch_size)
        self.outputs = [
            self._create_spec(name, self._contexts[1].get_tensor_shape(name)) for name in metadata["outputs"]
        ]
        self._allocate_buffers()
        for batch_size in batch_sizes:
            self._capture_graph(batch_size)
        if self._kernel_cache is not None:
            self._save_kernel_cache(kernel_cache_path)

    @property
    def has_all_cuda_graphs(self) -> bool:
        """Whether a graph was captured for every batch size."""
        return len(self._graphs) == len(self._contexts)

    def launch_inference(self, row_count: int) -> None:
        """Enqueue inference on `stream` for the first `row_count` rows of `buffers`."""
        batch_size = next(size for size in BATCH_SIZES if size >= row_count)
        if batch_size in self._graphs:
            self._graphs[batch_size].launch_work()
        else:
            self._enqueue_inference(batch_size)

    def close(self) -> None:
        """Free TensorRT's objects. The order matters, because each depends on those after it."""
        self._graphs.clear()
        self._contexts.clear()
        self._context_config = None
        self._kernel_cache = None
        self._engine = None

    def _deserialize_engine(self, engine_directory: Path) -> None:
        trt = self._trt
        engine_path = engine_directory / ENGINE_FILE
        # The bindings keep a runtime alive for as long as its engine.
        self._engine = trt.Runtime(get_tensorrt_logger(trt)).deserialize_cuda_engine(engine_path.read_bytes())
        check_result(trt, self._engine, f"load {engine_directory} {REBUILD_HINT}")
        report = self._engine.create_engine_inspector().get_engine_information(trt.LayerInformationFormat.JSON)
        self.precision_counts = count_tensor_precisions(report or "")
        if self.precision_counts["fp32"] > MAX_BOUNDARY_TENSOR_COUNT and not self.precision_counts["fp16"]:
            raise EngineError(f"the engine in {engine_directory} is fp32, not fp16 {REBUILD_HINT}")

    def _create_spec(self, name: str, shape: Any) -> TensorSpec:
        return TensorSpec(name, tuple(shape)[1:], np.dtype(self._trt.nptype(self._engine.get_tensor_dtype(name))))

    def _configure_rtx(self, kernel_cache_path: Path) -> None:
        """TensorRT-RTX compiles kernels on this machine, so the contexts share them and they are kept on disk."""
        config = self._engine.create_runtime_config()
        config.set_execution_context_allocation_strategy(self._context_config)
        # By default it starts on slow generic kernels, which a graph would capture permanently.
        eager_strategy = self._trt.DynamicShapesKernelSpecializationStrategy.EAGER
        config.dynamic_shapes_kernel_specialization_strategy = eager_strategy
        self._context_config = config
        self._kernel_cache = config.create_runtime_cache()
        if kernel_cache_path.exists():
            self._kernel_cache.deserialize(kernel_cache_path.read_bytes())  # It ignores those of another GPU or driver.
        check_result(self._trt, config.set_runtime_cache(self._kernel_cache), "set its kernel cache")

    def _save_kernel_cache(self, kernel_cache_path: Path) -> None:
        try:
            with write_atomically(kernel_cache_path) as temporary_path:
                temporary_path.write_bytes(check_result(self._trt, self._kernel_cache.serialize(), "save its kernels"))
        except (OSError, EngineError) as error:
            log.warning("The next start must compile its kernels again: %s", str(error))

    def _add_context(self, batch_size: int) -> None:
        context = self._engine.create_execution_context(self._context_config)
        check_result(self._trt, context, "create an execution context")
        self._contexts[batch_size] = context
        for tensor in self.inputs:
            is_accepted = context.set_input_shape(tensor.name, (batch_size, *tensor.row_shape))
            check_result(self._trt, is_accepted, f"set batch size {batch_size}")

    def _allocate_buffers(self) -> None:
        for tensor in self.inputs + self.outputs:
            self.buffers[tensor] = self._cuda.mem_alloc(tensor.count_bytes(self.max_batch_size))
        for tensor in self.inputs:  # Padding rows are computed too, and must hold a valid layout index.
            self._cuda.memset_d8_async(self.buffers[tensor], 0, tensor.count_bytes(self.max_batch_size), self.stream)
        scratch_bytes = max(self._engine.device_memory_size_v2, 1)
        self._scratch_buffer = self._cuda.mem_alloc(scratch_bytes)
        for context in self._contexts.values():
            context.set_device_memory(int(self._scratch_buffer), scratch_bytes)
            for tensor, buffer in self.buffers.items():
                check_result(self._trt, context.set_tensor_address(tensor.name, int(buffer)), f"bind {tensor.name}")

    def _enqueue_inference(self, batch_size: int) -> None:
        is_enqueued = self._contexts[batch_size].execute_async_v3(self.stream.handle)
        check_result(self._trt, is_enqueued, f"run {batch_size} frames")

    def _capture_graph(self, batch_size: int) -> None:
        # The first run after a shape is set does initialization that cannot be captured.
        self._enqueue_inference(batch_size)
        self.stream.synchronize()
        try:
            self._graphs[batch_size] = CudaGraph(self.stream.handle, lambda: self._enqueue_inference(batch_size))
        except EngineError as error:
            # Logged as text, because a log record can outlive the context, and the traceback refers to a graph.
            log.warning("Batches of %d run without a CUDA graph, which is slower: %s", batch_size, str(error))
