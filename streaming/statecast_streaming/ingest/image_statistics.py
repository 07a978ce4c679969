"""Measures a frame's exposure, sharpness and structure."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Self

import numpy as np
from PIL import Image, ImageFilter

from statecast_engines.engine import Array, Float32Array

LEVEL_QUANTILES = (0.02, 0.98)
EDGE_SPAN_PIXELS = 4
# The mean difference between two lines that count as equal, as a fraction of the frame's contrast.
MAX_REPEATED_LINE_DIFFERENCE = 0.001
THUMBNAIL_REDUCTION = 4
HIGH_PASS_RADIUS_PIXELS = 3
# Added before taking logarithms, so that noise in black areas does not count as structure.
BLACK_LEVEL = 4


class Alignment(NamedTuple):
    """The best translation between two frames."""

    correlation: float
    """From 0 for unrelated frames to 1 for the same structure."""
    shift: tuple[int, int]
    """The rows and columns by which the reference's thumbnail must be rolled to match."""


@dataclass(frozen=True)
class ImageStatistics:
    """What the inspector needs of one frame. Levels are luma from 0 to 255."""

    shadow_level: int
    highlight_level: int
    sharpness: float
    """Gradient energy between adjacent pixels over that across `EDGE_SPAN_PIXELS`: 1/16 for a ramp, 1/4 for a step."""
    repeated_line_fractions: Float32Array
    """The fraction of rows, and of columns, that equal their neighbour."""
    log_colors: Float32Array
    """The thumbnail's log RGB, by row, column and channel."""
    structure: Float32Array
    """The thumbnail's high-passed log luma, which a change of gain leaves unchanged."""
    spectrum: Array
    """The Fourier transform of the windowed structure, scaled to unit energy."""

    @classmethod
    def from_pixels(cls, pixels: Array) -> Self:
        """Measure an RGB image of the encoder's input size."""
        image = Image.fromarray(pixels)
        luma_image = image.convert("L")
        cumulative_counts = np.cumsum(luma_image.histogram())
        levels = np.searchsorted(cumulative_counts / cumulative_counts[-1], LEVEL_QUANTILES)
        shadow_level, highlight_level = levels.tolist()
        tolerance = MAX_REPEATED_LINE_DIFFERENCE * (highlight_level - shadow_level)
        luma = np.asarray(luma_image)
        measurements = np.array([_measure_lines(lines, tolerance) for lines in (luma, luma.T)], np.float32)
        sharpnesses, repeated_line_fractions = measurements.T

        luma_thumbnail = luma_image.reduce(THUMBNAIL_REDUCTION)
        low_passed = luma_thumbnail.filter(ImageFilter.BoxBlur(HIGH_PASS_RADIUS_PIXELS))
        structure = _compute_log_levels(luma_thumbnail) - _compute_log_levels(low_passed)
        windowed = structure * _build_window(*structure.shape)
        spectrum = np.fft.rfft2(windowed / (np.linalg.norm(windowed) + 1e-6))
        log_colors = _compute_log_levels(image.reduce(THUMBNAIL_REDUCTION))
        sharpness = float(sharpnesses.mean())
        return cls(shadow_level, highlight_level, sharpness, repeated_line_fractions, log_colors, structure, spectrum)

    def align(self, reference: ImageStatistics) -> Alignment:
        """Find the translation at which `reference`, a frame of the same size, correlates best with this one."""
        correlations = np.fft.irfft2(self.spectrum * reference.spectrum.conj(), self.structure.shape)
        row, column = divmod(int(correlations.argmax()), correlations.shape[1])
        return Alignment(float(correlations[row, column]), (row, column))


def _measure_lines(lines: Array, tolerance: float) -> tuple[float, float]:
    """Return the sharpness across the lines, and the fraction of them that repeat."""
    levels = lines[:, ::2].astype(np.float32, order="C")
    near_differences = levels[1:] - levels[:-1]
    far_differences = levels[EDGE_SPAN_PIXELS:] - levels[:-EDGE_SPAN_PIXELS]
    sharpness = np.vdot(near_differences, near_differences) / (np.vdot(far_differences, far_differences) + 1e-6)
    is_repeated = np.abs(near_differences).mean(axis=1) <= tolerance
    return float(sharpness), float(is_repeated.mean())


def _compute_log_levels(image: Image.Image) -> Float32Array:
    return np.log(np.asarray(image, np.float32) + np.float32(BLACK_LEVEL))


@cache
def _build_window(row_count: int, column_count: int) -> Float32Array:
    return np.sqrt(np.outer(np.hanning(row_count), np.hanning(column_count))).astype(np.float32)
