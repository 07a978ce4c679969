"""Lossy transform coding of a frame's patch features, for recordings.

A shipped linear transform maps each patch to coefficients that are scaled by how much the state model depends on them.
All are rounded to one step size and entropy-coded with Zstandard. Frames are independent of each other, and the decoder
takes no decision on a floating-point value, so processors differ only by the rounding of one matrix product.

A payload is `HEADER`, then one Zstandard frame. That holds the coefficients as zigzag-coded 16-bit integers: all the
low bytes, then all the high bytes, each with the axes (band, patch, coefficient within the band).
"""

import struct
from collections.abc import Mapping
from compression import zstd
from dataclasses import dataclass, fields
from functools import cache, partial
from typing import Self

import numpy as np

from statecast_engines.caching.artifact_cache import compute_digest
from statecast_engines.engine import Array, Float32Array
from statecast_engines.formats.safetensors_file import deserialize_arrays
from statecast_engines.formats.state_file import StateFile
from statecast_streaming.settings import WEIGHTS_DIRECTORY
from statecast_streaming.storage.model_files import read_model_file

FILE_KIND = "feature transform"
FORMAT_VERSION = 1
# Recordings depend on these files, so a released one never changes. A refitted transform takes the next id.
TRANSFORM_PATHS = {1: WEIGHTS_DIRECTORY / "feature_transform_1.safetensors"}
# The transform's id and the quantisation step.
HEADER = struct.Struct("<Bf")
# At 4 Hz, 0.5 GB an hour is 34,722 bytes a frame. The rest is for the frame's embedding, the events and MCAP's records.
MAX_PAYLOAD_BYTES = 28_500
MAX_PATCH_COUNT = 1024
MIN_QUANTISATION_STEP = 0.15
# Doubling the step saves one bit on a large coefficient and less on a small one. This is the mean.
BITS_SAVED_PER_DOUBLING = 0.75
STEP_MARGIN = 1.02
# The coefficients of a band have similar variances, and get their own Huffman table.
BAND_WIDTH = 32
# Short matches occur by coincidence and cost more than literals. Long ones find the rows that patch merging duplicates.
ZSTD_OPTIONS: dict[int, int] = {zstd.CompressionParameter.compression_level: 1, zstd.CompressionParameter.min_match: 7}


@dataclass(frozen=True)
class LinearTransform:
    """Maps rows of (patch, channel) to rows of (patch, coefficient), and back with the least squared error."""

    mean: Float32Array
    analysis: Float32Array
    synthesis: Float32Array

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], prefix: str) -> Self:
        """Read the arrays `PREFIX.mean`, `PREFIX.analysis` and `PREFIX.synthesis`."""
        return cls(*(arrays[f"{prefix}.{field.name}"].astype(np.float32) for field in fields(cls)))

    def compute_coefficients(self, rows: Float32Array) -> Float32Array:
        """Return the unquantised coefficients of `rows`."""
        return (rows - self.mean) @ self.analysis

    def reconstruct_rows(self, coefficients: Float32Array) -> Float32Array:
        """Return rows that are slightly shorter than unit vectors. Normalising them would bias every projection."""
        return coefficients @ self.synthesis + self.mean


@dataclass(frozen=True)
class FeatureCodec:
    """A shipped transform, which is accurate only for the encoder and the patch probes that it was fitted for."""

    transform_id: int
    probes_digest: str
    meaning: LinearTransform
    appearance: LinearTransform

    def compress_patches(self, meaning: Float32Array, appearance: Float32Array) -> bytes:
        """Return a payload of at most `MAX_PAYLOAD_BYTES`. Both arrays have a unit row for each patch."""
        coefficients = np.hstack(
            [self.meaning.compute_coefficients(meaning), self.appearance.compute_coefficients(appearance)]
        )
        bands = np.ascontiguousarray(coefficients.reshape(len(coefficients), -1, BAND_WIDTH).swapaxes(0, 1))
        step = MIN_QUANTISATION_STEP
        while True:
            payload = HEADER.pack(self.transform_id, step) + _compress_bands(np.rint(bands / step).astype(np.int16))
            excess_bits = 8 * (len(payload) - MAX_PAYLOAD_BYTES)
            if excess_bits <= 0:
                return payload
            step *= STEP_MARGIN * 2 ** (excess_bits / (bands.size * BITS_SAVED_PER_DOUBLING))


def decompress_patches(payload: bytes, patch_count: int) -> tuple[Float32Array, Float32Array]:
    """Return the meaning and the appearance, each with `patch_count` rows. Raises `ValueError` for a bad payload."""
    if len(payload) < HEADER.size or not 0 < patch_count <= MAX_PATCH_COUNT:
        raise ValueError(f"{len(payload)} bytes cannot hold the features of {patch_count} patches")
    transform_id, step = HEADER.unpack_from(payload)
    if transform_id not in TRANSFORM_PATHS or not 0 < step < np.inf:
        raise ValueError(f"unknown feature transform {transform_id}, or invalid quantisation step {step:g}")
    codec = load_codec(transform_id)
    meaning_count = len(codec.meaning.synthesis)
    band_count = (meaning_count + len(codec.appearance.synthesis)) // BAND_WIDTH
    bands = _decompress_bands(payload[HEADER.size :], (band_count, patch_count, BAND_WIDTH))
    coefficients = bands.swapaxes(0, 1).reshape(patch_count, -1) * np.float32(step)
    return (
        codec.meaning.reconstruct_rows(coefficients[:, :meaning_count]),
        codec.appearance.reconstruct_rows(coefficients[:, meaning_count:]),
    )


def find_codec(encoder_name: str, state_file: StateFile) -> FeatureCodec | None:
    """Return the codec that was fitted for this encoder and this state model's patch probes, if one is shipped."""
    probes_digest = compute_probes_digest(encoder_name, state_file)
    return next((codec for codec in map(load_codec, TRANSFORM_PATHS) if codec.probes_digest == probes_digest), None)


def compute_probes_digest(encoder_name: str, state_file: StateFile) -> str:
    """Identify the projections that a state model takes of the patch features. Fine-tuning does not change them."""
    names = ("lens.basis", "lens.appearance_probes", "lens.meaning_probes")
    return compute_digest(encoder_name, *(state_file.arrays[name].tobytes() for name in names))


@cache
def load_codec(transform_id: int) -> FeatureCodec:
    """Read the shipped transform with this key of `TRANSFORM_PATHS`."""
    deserialize = partial(deserialize_arrays, FILE_KIND, FORMAT_VERSION)
    metadata, arrays = read_model_file(TRANSFORM_PATHS[transform_id], deserialize)
    transforms = (LinearTransform.from_arrays(arrays, prefix) for prefix in ("meaning", "appearance"))
    return FeatureCodec(transform_id, metadata["lens_digest"], *transforms)


def _compress_bands(bands: Array) -> bytes:
    zigzag = ((bands << 1) ^ (bands >> 15)).view(np.uint16)
    compressor = zstd.ZstdCompressor(options=ZSTD_OPTIONS)
    blocks = [compressor.compress(band.tobytes(), compressor.FLUSH_BLOCK) for band in zigzag.astype(np.uint8)]
    blocks.append(compressor.compress((zigzag >> 8).astype(np.uint8).tobytes(), compressor.FLUSH_FRAME))
    return b"".join(blocks)


def _decompress_bands(content: bytes, shape: tuple[int, int, int]) -> Array:
    decompressor = zstd.ZstdDecompressor()
    try:
        # One byte more than expected, so that `reshape` also rejects a payload that is too long.
        planes = decompressor.decompress(content, max_length=2 * int(np.prod(shape)) + 1)
    except zstd.ZstdError as error:
        raise ValueError(f"the compressed features cannot be decoded: {error}") from error
    low_bytes, high_bytes = np.frombuffer(planes, np.uint8).reshape(2, *shape).astype(np.uint16)
    zigzag = low_bytes | high_bytes << 8
    return np.asarray((zigzag >> 1).view(np.int16) ^ -(zigzag & 1).view(np.int16))
