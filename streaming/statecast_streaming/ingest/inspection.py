"""Assesses each sampled frame from its pixels: whether it is usable, and how it relates to the frame before."""

import math
from typing import Protocol

import numpy as np

from statecast_engines.engine import Array, Float32Array
from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1.storage_pb2 import ImageAssessment
from statecast_streaming.ingest.image_statistics import Alignment, ImageStatistics
from statecast_streaming.ingest.sampling import Sample

MIN_HIGHLIGHT_LEVEL = 40
MAX_SHADOW_LEVEL = 235
MIN_CONTRAST_LEVELS = 6
# About a Gaussian blur of two pixels at the encoder's input size.
MIN_SHARPNESS = 0.074

# Error concealment repeats the last decoded row, or fills with one colour. Either makes many lines repeat at once.
MIN_CONCEALED_FRACTION = 0.2
MIN_CONCEALED_CORRELATION = 0.3
MIN_INTACT_FRACTION = 0.1
MAX_INTACT_DIFFERENCE = 0.05
# A keyframe ends concealment. Repeated lines that outlast any usual keyframe interval belong to the scene.
MAX_CONCEALMENT_SECONDS = 10

# Absolute log ratios between two frames. A small step counts only where nothing moved, so that it hides no change.
MIN_LIGHTING_STEP = 0.15
MIN_STATIC_LIGHTING_STEP = 0.006
MIN_SATURATION_OR_FOCUS_STEP = 0.4
MIN_LIGHTING_CORRELATION = 0.6
MAX_STATIC_RESIDUAL = 0.15


class Inspector(Protocol):
    """Assesses the samples of one stream, in order."""

    def inspect(self, sample: Sample) -> Sample:
        """Return the sample with its `assessment`."""


class ImageInspector:
    """Compares each frame with the last usable one."""

    def __init__(self) -> None:
        self._previous_pixels: Array | None = None
        self._reference: ImageStatistics | None = None
        self._reference_offset = 0.0

    def inspect(self, sample: Sample) -> Sample:
        """Return the sample with its `assessment`."""
        statistics = ImageStatistics.from_pixels(sample.image)
        if self._reference and self._reference.structure.shape != statistics.structure.shape:
            self._reference = None
        alignment = statistics.align(self._reference) if self._reference else Alignment(0, (0, 0))
        assessment = ImageAssessment(
            quality=self._classify_quality(statistics, alignment, sample.offset),
            is_repeated=self._previous_pixels is not None and np.array_equal(sample.image, self._previous_pixels),
        )
        self._previous_pixels = sample.image
        if assessment.quality == pb.IMAGE_QUALITY_USABLE:
            if self._reference:
                assessment.correlation = alignment.correlation
                assessment.lighting_changed = _has_lighting_changed(statistics, self._reference, alignment)
            self._reference = statistics
            self._reference_offset = sample.offset
        return sample._replace(assessment=assessment)

    def _classify_quality(
        self, statistics: ImageStatistics, alignment: Alignment, offset: float
    ) -> pb.ImageQuality.ValueType:
        if statistics.highlight_level < MIN_HIGHLIGHT_LEVEL:
            return pb.IMAGE_QUALITY_TOO_DARK
        if statistics.shadow_level > MAX_SHADOW_LEVEL:
            return pb.IMAGE_QUALITY_OVEREXPOSED
        if statistics.highlight_level - statistics.shadow_level < MIN_CONTRAST_LEVELS:
            return pb.IMAGE_QUALITY_BLANK
        is_reference_recent = offset - self._reference_offset <= MAX_CONCEALMENT_SECONDS
        if self._reference and is_reference_recent and _is_concealed(statistics, self._reference, alignment):
            return pb.IMAGE_QUALITY_CORRUPT
        if statistics.sharpness < MIN_SHARPNESS:
            return pb.IMAGE_QUALITY_BLURRED
        return pb.IMAGE_QUALITY_USABLE


def _is_concealed(image: ImageStatistics, intact_image: ImageStatistics, alignment: Alignment) -> bool:
    """Whether `image` is `intact_image` with a band of repeated lines, and not another scene with a plain wall."""
    growth = image.repeated_line_fractions - intact_image.repeated_line_fractions
    if growth.max() < MIN_CONCEALED_FRACTION:
        return False
    # Long streaks outweigh a small intact part in the correlation, but under a fixed camera that part is unchanged.
    is_unchanged = np.abs(image.log_colors - intact_image.log_colors).max(axis=-1) < MAX_INTACT_DIFFERENCE
    intact_line_fraction = max((is_unchanged.mean(axis) > 0.75).mean() for axis in (0, 1))
    return alignment.correlation >= MIN_CONCEALED_CORRELATION or bool(intact_line_fraction >= MIN_INTACT_FRACTION)


def _has_lighting_changed(current: ImageStatistics, reference: ImageStatistics, alignment: Alignment) -> bool:
    """Whether the same structure is seen with another gain, white balance, saturation or focus."""
    if _is_concealed(reference, current, alignment):
        return True  # The reference was concealed or blown out, as a stream's first frames can be.
    if alignment.correlation < MIN_LIGHTING_CORRELATION:
        return False
    log_gains = current.log_colors - np.roll(reference.log_colors, alignment.shift, axis=(0, 1))
    # The central half of the pixels by gain, which leaves out a moving hand.
    sorted_gains = np.sort(log_gains[::2, ::2].reshape(-1, 3), axis=0)
    quartile_count = len(sorted_gains) // 4
    central_gains = sorted_gains[quartile_count : len(sorted_gains) - quartile_count]
    if np.abs(central_gains.mean(axis=0)).max() > MIN_LIGHTING_STEP:
        return True
    is_static = np.abs(current.structure - reference.structure).max() < MAX_STATIC_RESIDUAL
    if is_static and np.abs(central_gains).mean(axis=0).max() > MIN_STATIC_LIGHTING_STEP:
        return True
    saturation_ratio = _measure_saturation(current.log_colors) / _measure_saturation(reference.log_colors)
    focus_ratio = current.sharpness / reference.sharpness
    return max(abs(math.log(saturation_ratio)), abs(math.log(focus_ratio))) > MIN_SATURATION_OR_FOCUS_STEP


def _measure_saturation(log_colors: Float32Array) -> float:
    return float(np.abs(np.diff(log_colors[::2, ::2])).mean()) + 0.01
