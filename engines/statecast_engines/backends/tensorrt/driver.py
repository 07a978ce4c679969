"""The CUDA driver calls that cannot go through pycuda: finding a GPU without it, and graphs, which it lacks."""

import ctypes
import functools
import sys
from collections.abc import Callable
from contextlib import suppress
from ctypes import byref, c_char_p, c_int, c_ulonglong, c_void_p
from dataclasses import dataclass

from statecast_engines.engine import EngineError

# From cuda.h.
CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75
CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76
CU_STREAM_CAPTURE_MODE_THREAD_LOCAL = 1

MAX_DEVICE_NAME_BYTES = 256


@dataclass(frozen=True)
class Gpu:
    """An NVIDIA GPU's model name and compute capability, such as `8.9`."""

    name: str
    capability: str


def find_gpu() -> Gpu:
    """Return the first GPU that CUDA_VISIBLE_DEVICES allows, without creating a context, or raise `EngineError`."""
    _load_driver()  # Outside the `try`, because a missing driver has a different remedy.
    device = c_int()
    major = c_int()
    minor = c_int()
    name = ctypes.create_string_buffer(MAX_DEVICE_NAME_BYTES)
    try:
        _call_driver("cuInit", 0)
        _call_driver("cuDeviceGet", byref(device), 0)
        _call_driver("cuDeviceGetName", name, len(name), device)
        _call_driver("cuDeviceGetAttribute", byref(major), CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)
        _call_driver("cuDeviceGetAttribute", byref(minor), CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)
    except EngineError as error:
        raise EngineError(f"no GPU answers: {error} (check nvidia-smi and CUDA_VISIBLE_DEVICES)") from None
    return Gpu(name.value.decode(), f"{major.value}.{minor.value}")


class CudaGraph:
    """The work that `enqueue_work` puts on a stream, captured with its addresses so that one call launches it all."""

    def __init__(self, stream_handle: int, enqueue_work: Callable[[], None]) -> None:
        self._stream = c_void_p(stream_handle)
        self._executable = c_void_p()
        captured_graph = c_void_p()
        _call_driver("cuStreamBeginCapture_v2", self._stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
        try:
            try:
                enqueue_work()
            finally:  # A stream that is left in capture mode executes no further work.
                _call_driver("cuStreamEndCapture", self._stream, byref(captured_graph))
            _call_driver("cuGraphInstantiateWithFlags", byref(self._executable), captured_graph, c_ulonglong(0))
        finally:
            if captured_graph:
                _call_driver("cuGraphDestroy", captured_graph)

    def launch_work(self) -> None:
        """Enqueue the captured work on the stream that it was captured from."""
        _call_driver("cuGraphLaunch", self._executable, self._stream)

    def __del__(self) -> None:
        if self._executable:
            with suppress(EngineError):  # After a device fault every call fails. Releasing the context frees the graph.
                _call_driver("cuGraphExecDestroy", self._executable)


@functools.cache
def _load_driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        raise EngineError("no NVIDIA driver is installed (install one; in Docker, pass --gpus all)") from None


def _call_driver(function_name: str, *arguments: object) -> None:
    status = getattr(_load_driver(), function_name)(*arguments)
    if status:
        error_name = c_char_p()
        _load_driver().cuGetErrorName(status, byref(error_name))
        cause = error_name.value.decode() if error_name.value else f"CUDA error {status}"
        raise EngineError(f"{function_name} gave {cause}")
