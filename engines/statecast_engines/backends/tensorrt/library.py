"""Imports TensorRT and pycuda, identifies what an engine is built for, and converts TensorRT's errors."""

import functools
import importlib
import logging
from dataclasses import dataclass
from typing import Any

from statecast_engines.backends.tensorrt.driver import find_gpu
from statecast_engines.engine import EngineError

STANDARD_LIBRARY = "tensorrt"
RTX_LIBRARY = "tensorrt_rtx"
MIN_STANDARD_VERSION = (10, 8)
INSTALL_HINT = "pip install '.[tensorrt]' in Statecast's source directory"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BuildTarget:
    """Everything that an engine is specific to, except the network. The field names are keys in `about.json`."""

    library: str
    """`STANDARD_LIBRARY` or `RTX_LIBRARY`."""
    version: str
    capability: str
    """The compute capability, such as `8.9`."""
    gpu: str | None = None
    """TensorRT tunes an engine to one model of GPU. TensorRT-RTX does so only for a capability outside its list."""

    def __str__(self) -> str:
        return f"{self.library} {self.version} for {self.gpu or f'compute capability {self.capability}'}"


def load_tensorrt(library: str) -> Any:
    """Import `STANDARD_LIBRARY` or `RTX_LIBRARY`, or raise an `EngineError` that says how to install it."""
    return _import_module(library, "pip install tensorrt-rtx" if library == RTX_LIBRARY else INSTALL_HINT)


def load_pycuda() -> Any:
    """Import `pycuda.driver`, or raise an `EngineError` that says how to install it."""
    return _import_module("pycuda.driver", f"with the CUDA toolkit's nvcc on PATH, {INSTALL_HINT}")


def detect_local_target() -> BuildTarget:
    """Return the target for this machine's GPU with TensorRT, or else with TensorRT-RTX, or raise `EngineError`."""
    gpu = find_gpu()
    try:
        version = str(load_tensorrt(STANDARD_LIBRARY).__version__)
        if tuple(map(int, version.split(".")[:2])) < MIN_STANDARD_VERSION:
            raise EngineError(f"tensorrt {version} is too old ({INSTALL_HINT})")
        return BuildTarget(STANDARD_LIBRARY, version, gpu.capability, gpu.name)
    except EngineError as standard_error:
        try:
            trt = load_tensorrt(RTX_LIBRARY)
        except EngineError as rtx_error:
            raise EngineError(f"{gpu.name} is here, but {standard_error} and {rtx_error}") from None
    is_portable = gpu.capability in get_compute_capabilities(trt)
    return BuildTarget(RTX_LIBRARY, trt.__version__, gpu.capability, None if is_portable else gpu.name)


def create_portable_target(capability: str) -> BuildTarget:
    """Return the target for any GPU of one compute capability. Only TensorRT-RTX builds without the GPU present."""
    trt = load_tensorrt(RTX_LIBRARY)
    if capability not in get_compute_capabilities(trt):
        supported = ", ".join(get_compute_capabilities(trt))
        raise EngineError(f"{RTX_LIBRARY} {trt.__version__} knows compute capabilities {supported}, not {capability!r}")
    return BuildTarget(RTX_LIBRARY, trt.__version__, capability)


def get_compute_capabilities(trt: Any) -> dict[str, Any]:
    """Return TensorRT-RTX's `ComputeCapability` members by version: `SM89` under `8.9`."""
    members = trt.ComputeCapability.__members__
    return {f"{name[2:-1]}.{name[-1]}": member for name, member in members.items() if name.startswith("SM")}


@functools.cache
def get_tensorrt_logger(trt: Any) -> Any:
    """Return the library's single `ILogger`. TensorRT keeps using the first one, so it must never be freed."""

    class Logger(trt.ILogger):  # type: ignore[misc]
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.last_error = "it logged no error"

        def log(self, severity: Any, message: str) -> None:
            is_error = severity.name in ("ERROR", "INTERNAL_ERROR")
            if is_error:
                self.last_error = " ".join(message.split())
            level = logging.WARNING if is_error or severity.name == "WARNING" else logging.DEBUG
            log.log(level, "%s", message)

    return Logger()


def check_result(trt: Any, result: Any, action: str) -> Any:
    """Return the `result` of a TensorRT call, or raise an `EngineError` that names the `action` and the cause.

    TensorRT reports a failure by returning None or False, and gives the cause only to its logger.
    """
    if result is None or result is False:
        raise EngineError(f"TensorRT could not {action}: {get_tensorrt_logger(trt).last_error}")
    return result


def _import_module(module_name: str, install_hint: str) -> Any:
    package_name = module_name.partition(".")[0]
    try:
        return importlib.import_module(module_name)
    except (ImportError, OSError) as error:
        is_missing = isinstance(error, ModuleNotFoundError) and error.name in (module_name, package_name)
        cause = "is not installed" if is_missing else f"does not load: {' '.join(str(error).split())}"
        raise EngineError(f"{package_name} {cause} ({install_hint})") from None
