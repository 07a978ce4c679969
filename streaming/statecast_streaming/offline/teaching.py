"""Teaches a watch from video files."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from statecast_proto.v1 import events_pb2 as pb
from statecast_streaming.core.states.demonstrations import (
    MARGIN_SECONDS,
    DescriptorSequence,
    check_interval,
    update_demonstrations,
)
from statecast_streaming.core.states.watch_spec import WatchSpec
from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.files import read_span
from statecast_streaming.ingest.sampling import Sample
from statecast_streaming.runtime.models import Models
from statecast_streaming.runtime.pipelining import encode_samples
from statecast_streaming.settings import Settings
from statecast_streaming.storage.outputs import write_output

SAMPLE_RATE_HZ = 4
# The interval is subsampled to about this many frames, so that encoding time does not grow with a change's duration.
TARGET_INTERVAL_FRAME_COUNT = 24
MAX_SECONDS_AFTER = MARGIN_SECONDS + 0.01


class ClipInterval(NamedTuple):
    """The part of a video that shows a change. Offsets are seconds from the start of the file."""

    path: Path
    start_offset: float
    end_offset: float


def create_change_file(
    settings: Settings,
    change_argument: str,
    intervals: Iterable[ClipInterval],
    output_path: Path,
    *,
    corrected_stage: int | None = None,
    overwrite: bool = False,
) -> WatchSpec:
    """Teach a change from each of `intervals`, write it to `output_path`, and return the taught spec.

    `change_argument` is a change in words, or the path of a `.change` file to refine.
    """
    with Models.load(settings) as models:
        (spec,) = models.build_specs_from_arguments([change_argument], for_teaching=True)
        for interval in intervals:
            spec = teach_from_clip(models, spec, *interval, corrected_stage)
        write_output(output_path, models.serialize_change_file(spec), overwrite)
    return spec


def teach_from_clip(
    models: Models,
    spec: WatchSpec,
    clip_path: Path,
    start_offset: float,
    end_offset: float,
    corrected_stage: int | None,
) -> WatchSpec:
    """Return `spec` with the demonstration between `start_offset` and `end_offset` seconds of the clip added.

    If `corrected_stage` is BEFORE, DURING or AFTER, the interval is a correction: it shows that stage throughout.
    """
    check_interval(start_offset, end_offset)
    first_offset = max(0, math.floor(start_offset - MARGIN_SECONDS))
    samples = read_span(clip_path, models.encoder.layouts, SAMPLE_RATE_HZ, first_offset, end_offset + MAX_SECONDS_AFTER)
    assessed_samples = list(map(models.create_inspector().inspect, samples))
    return teach_from_samples(models, spec, clip_path, assessed_samples, start_offset, end_offset, corrected_stage)


def teach_from_samples(
    models: Models,
    spec: WatchSpec,
    clip_path: Path,
    samples: Sequence[Sample],
    start_offset: float,
    end_offset: float,
    corrected_stage: int | None = None,
) -> WatchSpec:
    """Like `teach_from_clip`, for `samples` of the clip that are already read and inspected."""
    selected_samples = _select_samples(samples, start_offset, end_offset)
    if not selected_samples:
        raise InvalidInput(f"{clip_path} has no usable frame near {start_offset:g} to {end_offset:g} s")
    sequence = _encode_descriptors(models, selected_samples)
    demonstrations = update_demonstrations(
        spec.query.demonstrations, sequence, start_offset, end_offset, corrected_stage
    )
    return spec.replace_demonstrations(demonstrations)


def _is_usable(sample: Sample) -> bool:
    return sample.assessment is not None and sample.assessment.quality == pb.IMAGE_QUALITY_USABLE


def _select_samples(samples: Sequence[Sample], start_offset: float, end_offset: float) -> list[Sample]:
    """Return every usable sample in the margins, a strided subset of those inside the interval, and the last one."""
    samples = [sample for sample in samples if _is_usable(sample) and sample.offset <= end_offset + MAX_SECONDS_AFTER]
    stride = max(1, round((end_offset - start_offset) * SAMPLE_RATE_HZ / TARGET_INTERVAL_FRAME_COUNT))
    return [
        sample
        for index, sample in enumerate(samples)
        if sample.offset >= start_offset - MARGIN_SECONDS
        and (not start_offset < sample.offset < end_offset or index % stride == 0 or index == len(samples) - 1)
    ]


def _encode_descriptors(models: Models, samples: Sequence[Sample]) -> DescriptorSequence:
    all_features = [
        models.state_model.project_features(encoder_features)
        for _, encoder_features in encode_samples(models.encoder, samples)
    ]
    return DescriptorSequence(
        grid=all_features[0].grid,
        offsets=np.array([sample.offset for sample in samples]),
        patch_descriptors=np.stack([frame_features.patch_descriptors for frame_features in all_features]),
        arm_scores=np.stack([frame_features.arm_scores for frame_features in all_features]),
    )
