"""Builds engines ahead of serving, and reports on this machine: `statecast engine build` and `engine info`."""

import shutil
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from statecast_engines.backends import openvino_cpu
from statecast_engines.backends.tensorrt.build import get_or_build_engine
from statecast_engines.backends.tensorrt.driver import find_gpu
from statecast_engines.backends.tensorrt.library import (
    BuildTarget,
    create_portable_target,
    detect_local_target,
    load_pycuda,
)
from statecast_engines.caching.artifact_cache import PARTIAL_SUFFIX, get_cache_root
from statecast_engines.engine import Engine, EngineError
from statecast_engines.loading.engine_selection import (
    REQUESTED_REASON,
    Backend,
    EngineName,
    EngineSelection,
    select_and_open_encoder,
    select_engine,
)
from statecast_engines.loading.export_config import (
    ONNX_FILE,
    TEST_PHRASES,
    EncoderExportConfig,
    ExportConfig,
    VideoExportConfig,
)
from statecast_engines.loading.video_selection import select_and_load_video_engine
from statecast_engines.text.models import create_text_model


@dataclass(frozen=True)
class PreparedEngine:
    """The result of `prepare_engine`."""

    description: str
    reason: str
    """Why this engine and precision were selected."""
    is_validated: bool
    """Whether it ran on this machine and agreed with the torch reference."""
    cache_entries: list[Path]
    """The directories that hold its files. Empty for the torch engine."""


def prepare_engine(encoder_name: str, engine_name: EngineName, compute_capability: str | None = None) -> PreparedEngine:
    """Download, export and build what `serve` would use on this machine, or on a GPU of `compute_capability`."""
    if backend := _select_build_only_backend(engine_name, compute_capability):
        return _build_without_validation(EncoderExportConfig(encoder_name, "fp16"), backend)
    selection, encoder = select_and_open_encoder(encoder_name, engine_name)
    encoder.close()
    return _describe_validated_engine(selection, encoder.engine)


def prepare_video_engine(
    frame_count: int, image_size: int, engine_name: EngineName, compute_capability: str | None = None
) -> PreparedEngine:
    """Like `prepare_engine`, for the video model and clips of this shape."""
    if backend := _select_build_only_backend(engine_name, compute_capability):
        return _build_without_validation(VideoExportConfig(frame_count, image_size, "fp16"), backend)
    selection, engine = select_and_load_video_engine(frame_count, image_size, engine_name)
    engine.close()
    return _describe_validated_engine(selection, engine)


def prepare_text_model(encoder_name: str) -> list[Path]:
    """Download, export and run the text tower, so that new words need no network. Return its cache entries."""
    with closing(create_text_model(encoder_name, low_priority=False)) as text_model:
        text_model.embed_phrases(TEST_PHRASES)
        return text_model.prepare_files()


def copy_cache_entries(entries: list[Path], output_directory: Path) -> list[Path]:
    """Copy cache entries so that `output_directory` is a cache too, and return the copies. Each appears atomically."""
    if not entries:
        raise EngineError("the torch engine has no files to write; give another --engine, or no --output")
    destinations = [output_directory / entry.relative_to(get_cache_root()) for entry in entries]
    try:
        for entry, destination in zip(entries, destinations, strict=True):
            _copy_entry(entry, destination)
    except OSError as error:
        raise EngineError(f"cannot write to {output_directory}: {error.strerror or error}") from error
    return destinations


def get_engine_info(encoder_name: str, engine_name: EngineName) -> dict[str, str | int | None]:
    """Return this machine's hardware and the engine that would be selected. Nothing is downloaded or built."""
    selection = select_engine(encoder_name, engine_name)
    return {
        "encoder": encoder_name,
        "engine": selection.engine_name,
        "precision": None if selection.engine_name == "torch" else selection.export_config.precision,
        "reason": selection.reason,
        "processor": openvino_cpu.get_processor_name(),
        "cores": openvino_cpu.count_usable_cores(),
        "gpu": _describe_gpu(),
        "tensorrt": _describe_tensorrt(),
        "cache": str(get_cache_root()),
        "cache_bytes": sum(path.stat().st_size for path in get_cache_root().rglob("*") if path.is_file()),
    }


def _select_build_only_backend(engine_name: EngineName, compute_capability: str | None) -> Backend | None:
    """Return the TensorRT back end if its engine can be built here but not run, and otherwise None."""
    if compute_capability is not None:
        if engine_name not in ("auto", "tensorrt"):
            raise EngineError(f"a compute capability is for the tensorrt engine, not for {engine_name}")
        return Backend("tensorrt", REQUESTED_REASON, create_portable_target(compute_capability))
    if engine_name == "tensorrt":
        target = detect_local_target()
        try:
            load_pycuda()
        except EngineError as error:
            return Backend("tensorrt", f"{REQUESTED_REASON}; it cannot run yet, because {error}", target)
    return None


def _build_without_validation(export_config: ExportConfig, backend: Backend) -> PreparedEngine:
    cache_entries = _get_or_build_entries(export_config, backend.target)
    return PreparedEngine(
        f"fp16 with {backend.target}", backend.reason, is_validated=False, cache_entries=cache_entries
    )


def _describe_validated_engine[Config: ExportConfig](
    selection: EngineSelection[Config], engine: Engine
) -> PreparedEngine:
    cache_entries = []
    if selection.engine_name != "torch":
        cache_entries = _get_or_build_entries(selection.export_config, selection.target)
    return PreparedEngine(engine.description, selection.reason, is_validated=True, cache_entries=cache_entries)


def _get_or_build_entries(export_config: ExportConfig, target: BuildTarget | None) -> list[Path]:
    export_directory = export_config.get_or_build_export()
    if target is None:
        return [export_directory]
    return [export_directory, get_or_build_engine(export_directory / ONNX_FILE, target)]


def _copy_entry(entry: Path, destination: Path) -> None:
    if destination.exists() and destination.samefile(entry):
        return
    partial_destination = destination.with_suffix(PARTIAL_SUFFIX)
    shutil.copytree(entry, partial_destination, dirs_exist_ok=True)
    # An existing export with the same key is replaced, because an engine's key depends on the export's exact bytes.
    shutil.rmtree(destination, ignore_errors=True)
    partial_destination.rename(destination)


def _describe_gpu() -> str | None:
    try:
        gpu = find_gpu()
    except EngineError:
        return None
    return f"{gpu.name}, compute capability {gpu.capability}"


def _describe_tensorrt() -> str | None:
    try:
        return str(detect_local_target())
    except EngineError:
        return None
