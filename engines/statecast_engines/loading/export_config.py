"""Specifies which ONNX graph of a pretrained network to export, and caches the export."""

import json
import logging
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from statecast_engines.caching.artifact_cache import compute_digest, get_cache_root, get_or_build_entry
from statecast_engines.caching.revisions import PINNED_REVISIONS, VIDEO_REPOSITORY, get_encoder_revision
from statecast_engines.loading.subprocess_executor import run_in_subprocess
from statecast_engines.pictures import Grid, Layouts

type Precision = Literal["fp32", "fp16", "int8"]

DEFAULT_ENCODER = "ViT-B-16-SigLIP2/webli"
CACHE_KIND = "encoders"
# The files of an export: the graph, its `Layouts`, and fp32 torch's embeddings of the test images.
ONNX_FILE = "model.onnx"
LAYOUTS_FILE = "layouts.json"
REFERENCE_FILE = "reference.npy"
# In the video model's export: fp32 torch's outputs for the test clip.
VIDEO_REFERENCE_FILE = "reference.npz"
# In a text tower's export, `REFERENCE_FILE` holds fp32 torch's embeddings of these.
TEST_PHRASES = ("A photo of an open drawer.", "pouring crème fraîche &amp; milk into 2 bowls")
PACKAGE_DIRECTORY = Path(__file__).parents[1]
# The source files that determine an export's content. A change to any of them invalidates it.
EXPORT_SOURCE_PATHS = (
    PACKAGE_DIRECTORY / "loading" / "validation.py",
    PACKAGE_DIRECTORY / "networks" / "image.py",
    PACKAGE_DIRECTORY / "networks" / "precision.py",
)
VIDEO_EXPORT_SOURCE_PATHS = (
    PACKAGE_DIRECTORY / "loading" / "validation.py",
    PACKAGE_DIRECTORY / "networks" / "precision.py",
    PACKAGE_DIRECTORY / "networks" / "video.py",
    PACKAGE_DIRECTORY / "networks" / "video_export.py",
    PACKAGE_DIRECTORY / "networks" / "weight_quantization.py",
)
TEXT_EXPORT_SOURCE_PATHS = (
    PACKAGE_DIRECTORY / "networks" / "text.py",
    PACKAGE_DIRECTORY / "networks" / "text_export.py",
    PACKAGE_DIRECTORY / "networks" / "weight_quantization.py",
    PACKAGE_DIRECTORY / "text" / "token_table.py",
    PACKAGE_DIRECTORY / "text" / "tokenizer.py",
)

log = logging.getLogger(__name__)


class ExportConfig(ABC):
    """One variant of a pretrained network, and its entry in the cache."""

    @property
    @abstractmethod
    def cache_key(self) -> str:
        """The digest of everything that determines the export's content."""

    @property
    def export_directory(self) -> Path:
        """The export's cache directory, which may be missing or corrupt."""
        return get_cache_root() / CACHE_KIND / self.cache_key

    def get_or_build_export(self) -> Path:
        """Return the export's cache directory. On a miss, a subprocess downloads the model and exports it."""
        return get_or_build_entry(CACHE_KIND, self.cache_key, self._build_export)

    @abstractmethod
    def _build_export(self, output_directory: Path) -> None:
        """Write `ONNX_FILE`, and the reference outputs to validate it against."""


@dataclass(frozen=True)
class EncoderExportConfig(ExportConfig):
    """One variant of an encoder's image tower."""

    encoder_name: str = DEFAULT_ENCODER
    """The open_clip model, as `ARCHITECTURE/TAG`."""
    precision: Precision = "fp32"
    """An fp16 graph is for GPUs and takes any batch size. The others take one frame."""
    use_native_resolution: bool = False
    """Resize every image to the square that the model was trained on, whatever its aspect ratio."""

    @property
    def calibration_path(self) -> Path:
        """The file of activation ranges that int8 needs. It exists only for encoders that have been calibrated."""
        return PACKAGE_DIRECTORY / "calibration" / f"{self.encoder_name.replace('/', '.')}.safetensors"

    @property
    def cache_key(self) -> str:
        """The digest of this configuration, the model's revision, the source and the calibration."""
        calibration_path = self.calibration_path if self.precision == "int8" else None
        return compute_digest(self, get_encoder_revision(self.encoder_name), *EXPORT_SOURCE_PATHS, calibration_path)

    def load_layouts(self) -> Layouts:
        """Return the image shapes that the exported graph accepts, after exporting it if necessary."""
        fields = json.loads((self.get_or_build_export() / LAYOUTS_FILE).read_bytes())
        return Layouts(fields["patch_size"], tuple(Grid(*grid) for grid in fields["grids"]))

    def _build_export(self, output_directory: Path) -> None:
        message = "Preparing %s in %s. This happens once, after a download if need be."
        log.info(message, self.encoder_name, self.precision)
        run_in_subprocess("statecast_engines.networks.downloads:export_encoder", self, output_directory)


@dataclass(frozen=True)
class TextExportConfig(ExportConfig):
    """One variant of a SigLIP 2 encoder's text tower, with its tokenizer. Its graph takes any batch size."""

    encoder_name: str = DEFAULT_ENCODER
    """The open_clip model, as `ARCHITECTURE/TAG`."""
    precision: Precision = "int8"
    """With int8, only the weights and the token table are quantized."""

    @property
    def cache_key(self) -> str:
        """The digest of this configuration, the model's revision, the test phrases and the source."""
        return compute_digest(self, get_encoder_revision(self.encoder_name), TEST_PHRASES, *TEXT_EXPORT_SOURCE_PATHS)

    def _build_export(self, output_directory: Path) -> None:
        message = "Preparing the text tower of %s in %s. This happens once, after a download if need be."
        log.info(message, self.encoder_name, self.precision)
        run_in_subprocess("statecast_engines.networks.text_export:export_text_model", self, output_directory)


@dataclass(frozen=True)
class VideoExportConfig(ExportConfig):
    """One variant of the video model. Its graph takes one clip of one shape."""

    frame_count: int
    image_size: int
    """The width and the height of a frame, in pixels."""
    precision: Precision = "fp32"
    """With int8, only the weights are quantized."""

    @property
    def cache_key(self) -> str:
        """The digest of this configuration, the model's revision and the source."""
        return compute_digest(self, PINNED_REVISIONS[VIDEO_REPOSITORY], *VIDEO_EXPORT_SOURCE_PATHS)

    def _build_export(self, output_directory: Path) -> None:
        message = "Preparing the video model %s in %s. This happens once, and takes a minute or two"
        log.info(f"{message}, after a download of 1.5 GB if need be.", VIDEO_REPOSITORY, self.precision)
        run_in_subprocess("statecast_engines.networks.video_export:export_video_model", self, output_directory)
