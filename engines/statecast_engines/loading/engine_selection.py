"""Selects an engine for this machine, loads it, and validates it before use."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Literal, get_args

import numpy as np

from statecast_engines.backends import openvino_cpu
from statecast_engines.backends.tensorrt.build import MAX_BATCH_SIZE, get_engine_directory, get_or_build_engine
from statecast_engines.backends.tensorrt.library import BuildTarget, detect_local_target, load_pycuda
from statecast_engines.backends.tensorrt.runner import TensorRtEngine
from statecast_engines.caching.artifact_cache import discard_entry_if_corrupt
from statecast_engines.caching.revisions import VIDEO_REPOSITORY
from statecast_engines.encoder import Encoder
from statecast_engines.engine import Engine, EngineError
from statecast_engines.loading.export_config import (
    DEFAULT_ENCODER,
    ONNX_FILE,
    REFERENCE_FILE,
    EncoderExportConfig,
    ExportConfig,
)
from statecast_engines.loading.validation import MIN_COSINE, generate_test_images, validate_engine
from statecast_engines.text.models import TextModel, create_text_model

# Not a `type` statement, because `get_args` and the command line's parser read it at run time.
EngineName = Literal["auto", "tensorrt", "openvino", "torch"]
REQUESTED_REASON = "asked for"
# Two test images can have a cosine similarity of 0.97, so this also detects rows that were swapped within a batch.
MIN_FP16_COSINE = 0.99

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Backend:
    """The back end that an engine name resolves to on this machine."""

    engine_name: EngineName
    """Never `auto`."""
    reason: str
    """Why this back end was selected, for the user."""
    target: BuildTarget | None = None
    """Set only for TensorRT."""


@dataclass(frozen=True)
class EngineSelection[Config: ExportConfig]:
    """The back end and the variant of the network that will be loaded."""

    engine_name: EngineName
    """Never `auto`."""
    export_config: Config
    reason: str
    """Why this engine and precision were selected, for the user."""
    target: BuildTarget | None = None
    """Set only for TensorRT."""


def open_encoder(
    name: str = DEFAULT_ENCODER,
    engine: EngineName = "auto",
    *,
    exact: bool = False,
    max_core_count: int | None = None,
    is_live: bool = True,
) -> Encoder:
    """Return the open_clip model `name` on a validated engine, after any download, export and build that it needs.

    `exact` selects fp32 at the square resolution that the model was trained on, which is several times slower.
    `max_core_count` limits OpenVINO. With `auto`, a TensorRT failure falls back to OpenVINO; any other failure to
    select or validate an engine raises `EngineError`. The text tower is loaded on demand, and with `is_live` it yields
    the CPU to frames.
    """
    _, encoder = select_and_open_encoder(name, engine, exact=exact, max_core_count=max_core_count, is_live=is_live)
    return encoder


def select_and_open_encoder(
    encoder_name: str,
    engine_name: EngineName,
    *,
    exact: bool = False,
    max_core_count: int | None = None,
    is_live: bool = True,
) -> tuple[EngineSelection[EncoderExportConfig], Encoder]:
    """Like `open_encoder`, but also return the selection that was loaded."""
    select_variant = partial(_select_encoder_variant, encoder_name, exact=exact)
    text_model = create_text_model(encoder_name, exact=exact, max_core_count=max_core_count, low_priority=is_live)
    load_network = partial(_load_encoder, text_model=text_model, max_core_count=max_core_count)
    return load_with_fallback(engine_name, select_variant, load_network, exact=exact)


def select_engine(
    encoder_name: str, engine_name: EngineName, *, exact: bool = False
) -> EngineSelection[EncoderExportConfig]:
    """Resolve `engine_name` to a back end and a precision, without downloading or building anything."""
    return _select_encoder_variant(encoder_name, select_backend(engine_name, exact=exact), exact=exact)


def select_backend(engine_name: EngineName, *, exact: bool = False) -> Backend:
    """Resolve `engine_name`. Raises `EngineError` if it is unknown, or is `tensorrt` and that cannot run here."""
    if engine_name not in get_args(EngineName):
        raise EngineError(f"there is no engine {engine_name!r}; give one of {', '.join(get_args(EngineName))}")
    if engine_name in ("torch", "openvino"):
        return Backend(engine_name, REQUESTED_REASON)
    try:
        if exact:
            raise EngineError("its engines are fp16, and exact means fp32 (use --engine openvino or torch)")
        target = detect_local_target()
        load_pycuda()
    except EngineError as error:
        if engine_name == "tensorrt":
            raise EngineError(f"TensorRT cannot run: {error}") from None
        return Backend("openvino", f"TensorRT cannot run: {error}")
    reason = REQUESTED_REASON if engine_name == "tensorrt" else f"found an NVIDIA GPU, {target.library} and pycuda"
    return Backend("tensorrt", reason, target)


def load_with_fallback[Config: ExportConfig, Network](
    engine_name: EngineName,
    select_variant: Callable[[Backend], EngineSelection[Config]],
    load_network: Callable[[EngineSelection[Config]], Network],
    *,
    exact: bool,
) -> tuple[EngineSelection[Config], Network]:
    """Load a network on the back end for `engine_name`. With `auto`, a TensorRT failure falls back to OpenVINO."""
    selection = select_variant(select_backend(engine_name, exact=exact))
    if engine_name == "auto" and selection.target:
        # Outside the `try`, because a failed download must not be reported as a failure of TensorRT.
        selection.export_config.get_or_build_export()
        try:
            return selection, _load_with_cache_recovery(selection, load_network)
        except EngineError as error:
            log.warning("Using the CPU, because TensorRT failed: %s", error)
            selection = select_variant(Backend("openvino", f"TensorRT failed: {error}"))
    return selection, _load_with_cache_recovery(selection, load_network)


@contextmanager
def close_on_error(engine: Engine) -> Iterator[None]:
    """Close `engine` if the block raises an exception."""
    try:
        yield
    except BaseException:
        engine.close()
        raise


def _select_encoder_variant(
    encoder_name: str, backend: Backend, *, exact: bool
) -> EngineSelection[EncoderExportConfig]:
    export_config = EncoderExportConfig(encoder_name, "fp32", use_native_resolution=exact)
    reason = backend.reason
    if backend.engine_name == "tensorrt":
        export_config = EncoderExportConfig(encoder_name, "fp16")
    elif backend.engine_name == "openvino" and not exact:
        if not export_config.calibration_path.exists():
            reason += "; fp32 because this encoder has no int8 calibration"
        elif not openvino_cpu.has_fast_int8():
            reason += "; fp32 because this processor lacks VNNI"
        else:
            export_config = EncoderExportConfig(encoder_name, "int8")
    return EngineSelection(backend.engine_name, export_config, reason, backend.target)


def _load_with_cache_recovery[Config: ExportConfig, Network](
    selection: EngineSelection[Config], load_network: Callable[[EngineSelection[Config]], Network]
) -> Network:
    """Load the network. If that fails and a cached file proves corrupt, replace the file and try once more."""
    if selection.engine_name != "torch":
        # Outside the `try`, because a failed export is not caused by a corrupt entry.
        selection.export_config.get_or_build_export()
    try:
        return load_network(selection)
    except Exception:  # Each library raises its own exception type for a corrupt file.
        if not _discard_corrupt_cache(selection):
            raise
    return load_network(selection)


def _discard_corrupt_cache[Config: ExportConfig](selection: EngineSelection[Config]) -> bool:
    """Verify the files that `selection` loads. Return True if one was corrupt, so that a retry can succeed."""
    if selection.engine_name == "torch":
        return _repair_downloads(selection.export_config)
    export_directory = selection.export_config.export_directory
    if discard_entry_if_corrupt(export_directory):
        return True
    if selection.target is None:
        return False
    engine_directory = get_engine_directory(export_directory / ONNX_FILE, selection.target)
    return engine_directory.exists() and discard_entry_if_corrupt(engine_directory)


def _repair_downloads(config: ExportConfig) -> bool:
    from statecast_engines.caching.hub import repair_cached_files
    from statecast_engines.networks.downloads import repair_encoder_files

    if isinstance(config, EncoderExportConfig):
        return repair_encoder_files(config.encoder_name)
    return repair_cached_files(VIDEO_REPOSITORY)


def _load_encoder(
    selection: EngineSelection[EncoderExportConfig], text_model: TextModel, max_core_count: int | None
) -> Encoder:
    config = selection.export_config
    engine: Engine
    min_cosine = MIN_FP16_COSINE
    if selection.engine_name == "torch":
        from statecast_engines.backends.torch_eager import TorchEngine
        from statecast_engines.networks.image import load_image_tower

        tower = load_image_tower(config.encoder_name, use_native_resolution=config.use_native_resolution)
        layouts = tower.layouts
        test_inputs = layouts.pack(generate_test_images(layouts))
        engine = TorchEngine(tower, test_inputs, MAX_BATCH_SIZE, exact=config.use_native_resolution)
        expected_embeddings = engine.reference_outputs[0] if engine.reference_outputs else None
    else:
        graph_path = config.get_or_build_export() / ONNX_FILE
        layouts = config.load_layouts()
        expected_embeddings = np.load(graph_path.with_name(REFERENCE_FILE))
        if selection.target:
            engine = TensorRtEngine(get_or_build_engine(graph_path, selection.target), selection.target)
        else:
            core_count = openvino_cpu.count_usable_cores(max_core_count)
            engine = openvino_cpu.OpenVinoEngine(graph_path, config.precision, core_count)
            min_cosine = MIN_COSINE
    if expected_embeddings is not None:
        with close_on_error(engine):
            validate_engine(engine, layouts, expected_embeddings, min_cosine)
    return Encoder(config.encoder_name, layouts, engine, selection.reason, text_model)
