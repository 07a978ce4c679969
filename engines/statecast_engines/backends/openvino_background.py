"""Runs a network with OpenVINO in a process of the lowest priority, so that it does not delay the image encoder.

Low-priority threads in the server would not suffice. All compiled models of a process share one pool of TBB worker
threads, so those would run at the encoder's priority, or else run its frames at the lowest.
"""

import functools
import os
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import numpy as np
import psutil

from statecast_engines.backends.openvino_cpu import (
    CORE,
    MAX_THREADS_PER_FRAME,
    compile_model,
    evict_mapped_regions,
    find_mapped_weights,
    get_processor_name,
    trim_heap,
)
from statecast_engines.engine import Array, Float32Array
from statecast_engines.loading.subprocess_executor import SubprocessExecutor

# isort: split
# After `openvino_cpu`, which disables the usage statistics.
import openvino
import openvino.opset13 as ops

type ComputeMode = Literal["fp32", "int8 weights", "int8"]
"""With `int8 weights` the arithmetic is fp32. With `int8`, which needs VNNI, activations are quantized at run time."""

# Each run of this many channels of a token gets its own quantization step. Larger groups are faster and less accurate.
ACTIVATION_GROUP_SIZE = 64
EVICTION_INTERVAL_MILLISECONDS = 100
MAX_NICE_VALUE = 19


class BackgroundEngine:
    """A CPU `Engine` that runs one input at a time on all cores. If its process dies, the next call starts another."""

    worker_count = 1
    max_batch_size = 1

    def __init__(self, graph_path: Path, compute_mode: ComputeMode, core_count: int) -> None:
        self.description = f"openvino {compute_mode} on {get_processor_name()}"
        self._load_arguments = (graph_path, compute_mode, min(core_count, MAX_THREADS_PER_FRAME))
        self._executor = SubprocessExecutor(offline=True, idle_timeout_seconds=threading.TIMEOUT_MAX, nice_increment=0)
        self._lock = threading.Lock()

    def compile_graph(self) -> None:
        """Start the process and compile the graph, so that the first `run_batch` does not have to."""
        with self._lock:
            self._executor.run_function(f"{__name__}:compile_graph", *self._load_arguments)

    def run_batch(self, inputs: Sequence[Array], *, use_all_cores: bool = False) -> list[Float32Array]:
        """Run the graph, which the first call compiles.

        The first call without `use_all_cores` lowers the process's priority permanently. Until then it has the
        caller's, so that validation at startup is not starved by other programs.
        """
        with self._lock:
            if not use_all_cores:
                self._executor.run_function(f"{__name__}:lower_process_priority")
            outputs: list[Float32Array] = self._executor.run_function(
                f"{__name__}:run_graph", inputs, *self._load_arguments
            )
        return outputs

    def close(self) -> None:
        """Kill the process. A call that is in progress raises `EngineError`, as does every later one."""
        self._executor.close()


def lower_process_priority() -> None:
    """Give every thread of this process the lowest CPU priority. Later threads inherit it."""
    if sys.platform == "linux":  # There, each thread has its own nice value.
        for thread in psutil.Process().threads():
            with suppress(ProcessLookupError):
                os.setpriority(os.PRIO_PROCESS, thread.id, MAX_NICE_VALUE)
    else:
        psutil.Process().nice(psutil.IDLE_PRIORITY_CLASS if sys.platform == "win32" else MAX_NICE_VALUE)


def compile_graph(graph_path: Path, compute_mode: ComputeMode, thread_count: int) -> None:
    """Compile the graph for later calls of `run_graph` in this process."""
    _load_graph(graph_path, compute_mode, thread_count)


def run_graph(
    inputs: Sequence[Array], graph_path: Path, compute_mode: ComputeMode, thread_count: int
) -> list[Float32Array]:
    """Return the graph's outputs. It is compiled once in each process, which must not be the server."""
    return _load_graph(graph_path, compute_mode, thread_count).run_inference(inputs)


class _CompiledGraph:
    """A compiled graph whose weights' file is evicted from resident memory as it is read."""

    def __init__(self, graph_path: Path, compute_mode: ComputeMode, thread_count: int) -> None:
        # The model keeps the file mapped. Evicting an address range that had been reused would erase other data.
        self._model = CORE.read_model(graph_path)
        # The request refers to these constants' memory, but does not own it.
        self._weights = _convert_weights_to_inputs(self._model) if compute_mode == "int8 weights" else []
        group_size = ACTIVATION_GROUP_SIZE if compute_mode == "int8" else 0
        compiled_model = compile_model(
            self._model, thread_count=thread_count, DYNAMIC_QUANTIZATION_GROUP_SIZE=group_size
        )
        self._request = compiled_model.create_infer_request()
        for index, weight in enumerate(self._weights, start=len(self._model.inputs) - len(self._weights)):
            self._request.set_input_tensor(index, weight.get_tensor_view())
        self._mapped_regions = find_mapped_weights(graph_path)

    def run_inference(self, inputs: Sequence[Array]) -> list[Float32Array]:
        self._request.start_async(list(inputs))
        is_finished = False
        while not is_finished:
            is_finished = self._request.wait_for(EVICTION_INTERVAL_MILLISECONDS)
            evict_mapped_regions(self._mapped_regions)
        trim_heap()
        return list(self._request.results.values())


_load_graph = functools.cache(_CompiledGraph)


def _convert_weights_to_inputs(model: Any) -> list[Any]:
    """Replace each int8 constant with a new last input of `model`, and return the constants.

    OpenVINO copies constant weights into anonymous memory, but reads an input where it is, in the mapped file.
    """
    weights = [
        node
        for node in model.get_ordered_ops()
        if node.get_type_name() == "Constant" and node.get_element_type() == openvino.Type.i8
    ]
    for weight in weights:
        parameter = ops.parameter(weight.shape, np.int8)
        weight.output(0).replace(parameter.output(0))
        model.add_parameters([parameter])
    return weights
