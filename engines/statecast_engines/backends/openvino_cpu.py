"""Runs networks on the CPU with OpenVINO."""

import ctypes
import mmap
import os
import platform
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from statecast_engines.engine import Array, Float32Array

# Importing OpenVINO's converter sends usage statistics. The runtime loads without it.
sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]

import openvino
import openvino.opset13 as ops

CORE = openvino.Core()
OPENVINO_VERSION: str = openvino.get_version()
# More threads than this do not reduce one frame's latency.
MAX_THREADS_PER_FRAME = 8
INFERENCE_NICE_INCREMENT = 8


def get_processor_name() -> str:
    """Return the CPU's model name."""
    return str(CORE.get_property("CPU", "FULL_DEVICE_NAME")).strip()


def count_usable_cores(max_core_count: int | None = None) -> int:
    """Return the number of physical cores that this process may use, up to `max_core_count` if that is set."""
    max_stream_count = int(CORE.get_property("CPU", "RANGE_FOR_STREAMS")[1])
    core_count = min(max_stream_count, psutil.cpu_count(logical=False) or max_stream_count)
    return min(core_count, max_core_count or core_count)


def has_fast_int8() -> bool:
    """Return whether this is x86 with VNNI, by testing a matrix product of the largest int8 and uint8 values.

    Without VNNI, byte products are accumulated in 16 bits, which is slow and overflows.
    """
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return False
    width = 64
    max_level = np.float32(255)
    inputs = ops.parameter([4, width], np.float32)
    quantized_inputs = ops.fake_quantize(inputs, np.float32(0), max_level, np.float32(0), max_level, 256)
    weights = ops.multiply(ops.convert(np.full((width, width), 127, np.int8), np.float32), np.float32(0.5))
    model = openvino.Model([ops.matmul(quantized_inputs, weights, False, False)], [inputs])
    actual = compile_model(model, thread_count=1)(np.full((4, width), max_level))[0]
    return np.allclose(actual, width * max_level * 127 * 0.5)


def trim_heap() -> None:
    """Return free heap memory to the system. Compiling leaves tens of megabytes free in glibc's arenas."""
    if sys.platform == "linux":
        ctypes.CDLL(None).malloc_trim(0)


class OpenVinoEngine:
    """The encoder's CPU `Engine`. Under load each core runs one frame; otherwise all cores share one."""

    max_batch_size = 1

    def __init__(self, graph_path: Path, precision: str, core_count: int = 1) -> None:
        self.description = f"openvino {precision} on {get_processor_name()}"
        self.worker_count = core_count
        # OpenVINO's threads inherit the priority of the thread that compiles the model.
        with ThreadPoolExecutor(1, initializer=_lower_thread_priority) as executor:
            throughput_future = executor.submit(
                compile_model, graph_path, thread_count=core_count, stream_count=core_count
            )
            if core_count > 1:
                latency_model = compile_model(graph_path, thread_count=min(core_count, MAX_THREADS_PER_FRAME))
            else:
                latency_model = throughput_future.result()
        self._throughput_runner = _ThreadSafeRunner(throughput_future.result())
        self._latency_runner = _ThreadSafeRunner(latency_model)
        # OpenVINO has repacked the weights, but keeps their file mapped.
        evict_mapped_regions(find_mapped_weights(graph_path))

    def run_batch(self, inputs: Sequence[Array], *, use_all_cores: bool = False) -> list[Float32Array]:
        """Run the graph on one core, or on up to `MAX_THREADS_PER_FRAME` with `use_all_cores`."""
        runner = self._latency_runner if use_all_cores else self._throughput_runner
        return runner.run_inference(inputs)

    def close(self) -> None:
        """Do nothing: the compiled models are freed with this object."""


class SingleThreadEngine:
    """The `Engine` of the small networks, whichever engine the encoder uses. It runs on the calling thread."""

    description = "openvino fp32"
    worker_count = 1
    max_batch_size = 1

    def __init__(self, graph_path: Path) -> None:
        self._runner = _ThreadSafeRunner(compile_model(graph_path, thread_count=1))

    def run_batch(self, inputs: Sequence[Array], *, use_all_cores: bool = False) -> list[Float32Array]:
        """Run the graph. `use_all_cores` has no effect."""
        return self._runner.run_inference(inputs)

    def close(self) -> None:
        """Do nothing: the compiled model is freed with this object."""


class _ThreadSafeRunner:
    """Runs a compiled model, with a separate inference request for each calling thread."""

    def __init__(self, compiled_model: Any) -> None:
        self._compiled_model = compiled_model
        self._thread_state = threading.local()

    def run_inference(self, inputs: Sequence[Array]) -> list[Float32Array]:
        if not hasattr(self._thread_state, "request"):
            self._thread_state.request = self._compiled_model.create_infer_request()
        return list(self._thread_state.request.infer(list(inputs), share_inputs=True).to_tuple())


def compile_model(model: Any, *, thread_count: int, stream_count: int = 1, **properties: object) -> Any:
    """Compile a graph's path or an `openvino.Model` for the CPU, with any further OpenVINO `properties`."""
    config = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": thread_count,
        "NUM_STREAMS": stream_count,
        "ENABLE_CPU_PINNING": False,
    }
    return CORE.compile_model(model, "CPU", config | properties)


def _lower_thread_priority() -> None:
    """Under overload, packet handling and decoding must preempt inference, or the analysed frames become stale."""
    if sys.platform == "linux":  # On other systems, the nice value applies to the whole process.
        os.nice(INFERENCE_NICE_INCREMENT)


def find_mapped_weights(graph_path: Path) -> list[range]:
    """Return the address ranges at which files in the graph's directory are mapped read-only. Empty unless on Linux."""
    regions = []
    if sys.platform == "linux":
        for region in psutil.Process().memory_maps(grouped=False):
            if Path(region.path).parent == graph_path.parent.resolve() and "w" not in region.perms:
                regions.append(range(*(int(address, 16) for address in region.addr.split("-"))))
    return regions


def evict_mapped_regions(regions: Sequence[range]) -> None:
    """Evict results of `find_mapped_weights`, which must still be mapped, from resident memory.

    A page that is accessed later is read again, from the page cache or from disk.
    """
    for region in regions:
        ctypes.CDLL(None).madvise(ctypes.c_void_p(region.start), ctypes.c_size_t(len(region)), mmap.MADV_DONTNEED)
